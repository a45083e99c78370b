"""Stands in front of every compiler call: makes it independent of its folder, and caches it.

The chain is: launch → ccache → launch again, on a miss only → a slot → the compiler.
"""

from __future__ import annotations

import hashlib
import json
import os
import re
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NoReturn

from . import includes, line_info, slots

_SOURCES = (".c", ".cc", ".cpp", ".cxx", ".c++", ".C", ".cu")
_COMPILE_FLAGS = {"-c", "--compile", "-dc", "--device-c"}
_OUTPUT_FLAGS = ("-o", "-MF", "-MT", "-MQ")
# Older torch spells nvcc's dependency flags in a way that ccache does not follow.
_SPELLINGS = {"--generate-dependencies-with-compile": "-MD", "--dependency-output": "-MF"}


def _source(args: list[str]) -> str | None:
    if _COMPILE_FLAGS.isdisjoint(args):
        return None
    return next((arg for arg in args if arg.endswith(_SOURCES) and Path(arg).is_file()), None)


def relative_paths(args: list[str], work: str, cwd: str) -> list[str]:
    """Inputs under the work folder as relative paths, which are the same in every cell."""
    if not f"{cwd}/".startswith(f"{work}/"):
        return args
    result = []
    for before, arg in zip(["", *args], args):
        match = re.fullmatch(rf"(|-I|-isystem=?|-ccbin=|-include)({re.escape(work)}/.*)", arg)
        if match and before not in _OUTPUT_FLAGS:
            path = match[2]
            if "/../" in path:  # may go through a link, so it cannot be shortened
                arg = match[1] + os.path.relpath(work, cwd) + path[len(work) :]
            else:
                arg = match[1] + os.path.relpath(path, cwd)
        result.append(arg)
    return result


def link_arguments(args: list[str], python_prefix: str) -> list[str]:
    """Without what conda's Python adds, which would tie the binary to this store."""
    dropped = (f"-Wl,-rpath,{python_prefix}/lib", f"{python_prefix}/compiler_compat")
    kept = [
        arg
        for arg, after in zip(args, [*args[1:], ""])
        if arg not in dropped and not (arg == "-B" and after in dropped)
    ]
    # The symbol table holds the names of nvcc's temporary files, which differ every time.
    return kept if "-r" in kept else [*kept, "-Wl,-s"]


def _note(config: dict[str, Any], **facts: Any) -> None:
    with Path(config["work"], "compiles.jsonl").open("a") as file:
        file.write(json.dumps(facts) + "\n")


@contextmanager
def _marked(config: dict[str, Any], state: str) -> Iterator[None]:
    """Lets the host see whether this build is compiling, or only waiting its turn."""
    marker = Path(config["work"], "queue", f"{state}-{os.getpid()}")
    marker.touch()
    try:
        yield
    finally:
        marker.unlink()


def _digest(*values: object) -> str:
    return hashlib.sha256(repr(values).encode()).hexdigest()


def _exit(code: int) -> NoReturn:
    """With a child's status, and a signal spelt as a shell would."""
    sys.exit(128 - code if code < 0 else code)


def _compile(config: dict[str, Any], role: str, args: list[str], source: str) -> NoReturn:
    """The real compile, in a slot."""
    archs = sum("code=" in arg and "code=compute" not in arg for arg in args)
    heavy = 4 if includes.is_heavy(includes.foreign(source, args, config["work"])) else 1
    with _marked(config, "waiting"):
        cost = heavy * (2 + archs if role == "nvcc" else 1)
        slots.take(Path(config["pool"]), config["slots"], cost, config["alone"])
    if role == "nvcc":
        if line_info.is_wanted(args):
            os.environ.update(line_info.VARIABLES)
        # nvcc hashes the file's absolute path, and else a random number, into kernel names.
        name = os.path.relpath(source, config["work"])
        if re.fullmatch(r"[\w./+-]+", name):
            args = [*args, "-Xcudafe", f"--orig_src_path_name={name}"]
            args += ["-Xcicc", "--orig_src_path_name", "-Xcicc", name]
        if config["random_seed"] and not any("frandom-seed" in arg for arg in args):
            args = [*args, f"--frandom-seed={int(_digest(name)[:7], 16)}"]
    else:
        args = [*config["prefix_maps"], *args]
    with _marked(config, "running"):
        started, program = time.monotonic(), config["programs"][role]
        _, status, usage = os.wait4(os.posix_spawn(program, [program, *args], os.environ), 0)
    code = os.waitstatus_to_exitcode(status)
    if code == 0 and line_info.MARK in os.environ and {"-MD", "-MMD"} & set(args) and "-MF" in args:
        line_info.restore(Path(args[args.index("-MF") + 1]), config["aliases"], config["work"])
    _note(
        config,
        event="compiled",
        source=source,
        folder=str(Path.cwd()),
        seconds=time.monotonic() - started,
        cpu_seconds=usage.ru_utime + usage.ru_stime,
        peak_bytes=usage.ru_maxrss * 1024,
        code=code,
    )
    if code < 0:
        print(
            f"{role}: fatal error: Killed signal terminated program"
            if code == -9
            else f"{role}: fatal error: ended by signal {-code}",
            file=sys.stderr,
        )
    _exit(code)


def _cached(config: dict[str, Any], role: str, args: list[str], source: str) -> NoReturn:
    # -MMD leaves out system headers, and torch's load() passes the toolkit's as such.
    args = ["-MD" if arg == "-MMD" else arg for arg in args]
    if "-o" in args and "-MD" not in args:
        args = [*args, "-MD", "-MF", f"{args[args.index('-o') + 1]}.d"]
    flags = sorted(item for item in os.environ.items() if item[0].startswith("NVCC_"))
    kind = "nvcc" if role == "nvcc" else "host"
    # Another toolkit's object is then of no use, and not worth waiting for.
    if kind == "host" and includes.needs_toolkit(includes.foreign(source, args, config["work"])):
        kind = "host+toolkit"
    identity = _digest(config["identities"][kind], flags)
    inputs = [arg for before, arg in zip(["", *args], args) if before not in _OUTPUT_FLAGS]
    # A second cell with the same compile waits here, and then finds it in the cache.
    turns = Path(config["pool"], "turns")
    turns.mkdir(parents=True, exist_ok=True)
    with _marked(config, "waiting"):
        turn = slots.hold(turns / _digest(identity, inputs, Path(source).read_bytes())[:4])
    os.set_inheritable(turn or 0, True)
    variables = {
        "CCACHE_DIR": config["cache"],
        "CCACHE_CONFIGPATH": os.devnull,
        "CCACHE_COMPILERCHECK": f"string:{identity}",
        "CCACHE_PREFIX": f"{config['work']}/bin/extmatrix-miss",
        "CCACHE_DEPEND": "1",  # the compiler's own list of headers, with no preprocessing pass
        "CCACHE_NOHASHDIR": "1",
        "CCACHE_SLOPPINESS": "include_file_ctime,include_file_mtime",  # the copy is ours alone
        "CCACHE_TEMPDIR": f"{config['work']}/tmp",
        "EXTMATRIX_COMPILING": role,
    }
    argv = [config["ccache"], config["programs"][role], *args]
    os.execve(argv[0], argv, {**os.environ, **variables})


def _preprocess(config: dict[str, Any], role: str, args: list[str]) -> NoReturn:
    """The host compiler, as called by an nvcc that writes line tables."""
    argv = [config["programs"][role], *config["prefix_maps"], *args]
    code = os.waitstatus_to_exitcode(os.waitpid(os.posix_spawn(argv[0], argv, os.environ), 0)[1])
    for_device = any(arg.startswith("-D__CUDA_ARCH__=") for arg in args)
    if code == 0 and for_device and {"-E", "-o"} <= set(args):
        line_info.hide(Path(args[args.index("-o") + 1]), config["aliases"])
    _exit(code)


def main() -> None:
    _, config_file, role, *args = sys.argv
    config = json.loads(Path(config_file).read_text())
    if "EXTMATRIX_SURVEY" in os.environ:
        from .survey_compiler import stand_in

        stand_in(config, role, args)
    if line_info.MARK in os.environ:
        _preprocess(config, role, args)
    if role == "miss":  # ccache puts the compiler first
        role, args = os.environ["EXTMATRIX_COMPILING"], args[1:]
        _compile(config, role, args, _source(args) or os.devnull)
    if _source(args):
        if role == "nvcc":
            args = [_SPELLINGS.get(arg, arg) for arg in args] + config["nvcc_flags"]
        args = relative_paths(args, config["work"], str(Path.cwd()))
        source = str(_source(args))
        _note(config, event="asked", role=role, source=source, args=args, folder=str(Path.cwd()))
        if config["ccache"]:
            _cached(config, role, args, source)
        os.environ["EXTMATRIX_COMPILING"] = role
        _compile(config, role, args, source)
    if "-o" in args and {"-E", "-S", *_COMPILE_FLAGS}.isdisjoint(args):
        _note(config, event="linked")
        if role != "nvcc":
            args = [*config["prefix_maps"], *link_arguments(args, config["python_prefix"])]
    os.execv(config["programs"][role], [config["programs"][role], *args])
