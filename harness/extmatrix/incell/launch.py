"""Stands in front of every compiler call: makes it independent of its folder, and caches it.

The chain is: launch → ccache → launch again, on a miss only → a slot → the compiler.
"""

from __future__ import annotations

import hashlib
import json
import os
import re
import signal
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NoReturn

from . import arguments, history, inputs, line_info, readings, slots

_NVCC_VARIABLES = ("NVCC_PREPEND_FLAGS", "NVCC_APPEND_FLAGS")
_GRACE = 0.4  # seconds for a build's other compiles to ask, before their slots count as idle
_PREPROCESSOR_BYTES = 300 << 20


def _note(config: dict[str, Any], **facts: Any) -> None:
    with Path(config["work"], "compiles.jsonl").open("a") as file:
        file.write(json.dumps({**facts, "folder": str(Path.cwd())}) + "\n")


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


def _pool(config: dict[str, Any], name: str = "") -> slots.Pool:
    return slots.Pool(Path(config["pool"], name), config["slots"], config["memory"])


def _repeatable_nvcc(config: dict[str, Any], args: list[str], name: str) -> list[str]:
    """nvcc hashes the file's absolute path, and else a random number, into kernel names."""
    if line_info.is_wanted(args):
        os.environ.update(line_info.VARIABLES)
    if re.fullmatch(r"[\w./+-]+", name):
        args = [*args, "-Xcudafe", f"--orig_src_path_name={name}"]
        args += ["-Xcicc", "--orig_src_path_name", "-Xcicc", name]
    if config["random_seed"] and not any("frandom-seed" in arg for arg in args):
        args = [*args, f"--frandom-seed={int(_digest(name)[:7], 16)}"]
    return args


def _lend_idle_slots(pool: slots.Pool, most: int, memory: int) -> int:
    """They are for nvcc's threads, and go back when it reaches its last, single-threaded step."""
    time.sleep(_GRACE)
    lent = slots.take_idle(pool, most, memory)
    count = len(lent)

    def give_back(*_: object) -> None:
        slots.release(*lent)
        lent.clear()

    signal.signal(signal.SIGUSR1, give_back)  # from the host compiler's stand-in
    os.environ["EXTMATRIX_LENDER"] = str(os.getpid())
    return count


def _compile(config: dict[str, Any], role: str, args: list[str], source: str) -> NoReturn:
    """The real compile, in a slot."""
    pool, name = _pool(config), os.path.relpath(source, config["work"])
    archs = arguments.architectures(args) if role == "nvcc" else 0
    flags = [arg for arg in arguments.without_paths(args) if "compute_" not in arg]
    record = pool.folder / "history" / _digest(config["extension"], role, name, flags)[:16]
    size = int(os.environ.get("EXTMATRIX_SIZE", 0))
    cost = history.expected(record, size, 2 + archs if archs else 1)
    with _marked(config, "waiting"):
        slots.take(pool, cost.memory, head_start=min(cost.seconds, 600))
        slots.share_machine(pool.folder, config["alone"])
    threads = 1
    if role == "nvcc":
        args = _repeatable_nvcc(config, args, name)
        if archs > 1 and pool.size > 1 and config["nvcc_threads"] and not config["alone"]:
            threads += _lend_idle_slots(pool, archs - 1, cost.memory)
            args = [*args, "--threads", str(threads)] if threads > 1 else args
    else:
        args = [*config["prefix_maps"], *args]
    with _marked(config, "running"):
        started, program = time.time(), config["programs"][role]
        _, status, usage = os.wait4(os.posix_spawn(program, [program, *args], os.environ), 0)
    code, peak = os.waitstatus_to_exitcode(status), usage.ru_maxrss * 1024
    cpu_seconds = usage.ru_utime + usage.ru_stime
    if code == 0:
        history.remember(record, history.Cost(peak, cpu_seconds, size))
    else:  # it may have outgrown its record
        record.unlink(missing_ok=True)
    if code and "EXTMATRIX_AHEAD" in os.environ:  # the build's own attempt will report it
        _exit(code)
    _note(
        config,
        event="compiled",
        role=role,
        source=source,
        started=started,
        seconds=time.time() - started,
        cpu_seconds=cpu_seconds,
        peak_bytes=peak,
        threads=threads,
        includes_python=bool(os.environ.get("EXTMATRIX_INCLUDES_PYTHON")),
        code=code,
    )
    if code < 0:
        how = "Killed signal terminated program" if code == -9 else f"ended by signal {-code}"
        print(f"{role}: fatal error: {how}", file=sys.stderr)
    _exit(code)


def _read(config: dict[str, Any], role: str, args: list[str]) -> inputs.Inputs | None:
    maps = [] if role == "nvcc" else config["prefix_maps"]
    argv, work = [config["programs"][role], *maps, *args], Path(config["work"])
    kept = readings.place(config, role, argv)
    if known := readings.recall(kept, work):
        return known
    # Reading has slots of its own, so that a cache hit never waits for a long compile.
    readers = _pool(config, "reading")
    with _marked(config, "waiting"):
        held = [slots.take(readers, _PREPROCESSOR_BYTES), slots.share_machine(Path(config["pool"]))]
    more = arguments.architectures(args) if role == "nvcc" else 0
    held += (idle := slots.take_idle(readers, more, _PREPROCESSOR_BYTES))
    read = inputs.read(argv, role == "nvcc", config["aliases"], 1 + len(idle))
    slots.release(*held)
    if read:
        readings.keep(kept, work, read)
    return read


def _cached(config: dict[str, Any], role: str, args: list[str], source: str) -> None:
    """Hand the compile to ccache. This returns only if what it reads cannot be known."""
    program, listing = config["programs"][role], arguments.header_list(args)
    args = arguments.without_header_list(args)
    read = _read(config, role, args)
    if read is None:
        return
    if listing:
        inputs.write_header_list(read, *listing)
    flags = sorted(item for item in os.environ.items() if item[0].startswith("NVCC_"))
    name = os.path.relpath(source, config["work"])
    key = _digest(config["identities"][role], read.digest, name, role == "nvcc" and flags)
    # A second cell with the same compile waits here, and then finds it in the cache.
    turns = Path(config["pool"], "turns")
    turns.mkdir(exist_ok=True)
    with _marked(config, "waiting"):
        turn = slots.hold(turns / _digest(key, arguments.without_paths(args))[:4])
    os.set_inheritable(turn or 0, True)
    variables = {
        "CCACHE_DIR": config["cache"],
        "CCACHE_CONFIGPATH": os.devnull,
        "CCACHE_COMPILERCHECK": f"string:{key}",
        # In this mode ccache hashes no include path, and the key replaces its own preprocessing.
        "CCACHE_NODIRECT": "1",
        "CCACHE_PREFIX_CPP": f"{config['work']}/bin/extmatrix-no-preprocessing",
        "CCACHE_PREFIX": f"{config['work']}/bin/extmatrix-miss",
        "CCACHE_NOHASHDIR": "1",
        "CCACHE_SLOPPINESS": "include_file_ctime,include_file_mtime",  # the copy is ours alone
        "CCACHE_TEMPDIR": f"{config['work']}/tmp",
        "EXTMATRIX_SIZE": str(read.size),
        "EXTMATRIX_INCLUDES_PYTHON": "1" * any(f.endswith("/Python.h") for f in read.files),
    }
    if Path(config["work"], config["shared_socket"]).exists():
        folder = os.open(config["work"], os.O_RDONLY)  # a socket's path has 107 bytes at most
        os.set_inheritable(folder, True)
        socket = f"crsh:/proc/self/fd/{folder}/{config['shared_socket']}"
        variables["CCACHE_REMOTE_STORAGE"] = f"{socket} data-timeout=60s request-timeout=60s"
    os.execve(config["ccache"], [config["ccache"], program, *args], {**os.environ, **variables})


def _preprocess(config: dict[str, Any], role: str, args: list[str]) -> NoReturn:
    """The host compiler, as called by an nvcc that writes line tables."""
    argv = [config["programs"][role], *config["prefix_maps"], *args]
    code = os.waitstatus_to_exitcode(os.waitpid(os.posix_spawn(argv[0], argv, os.environ), 0)[1])
    for_device = any(arg.startswith("-D__CUDA_ARCH__=") for arg in args)
    if code == 0 and for_device and {"-E", "-o"} <= set(args):
        line_info.hide(Path(args[args.index("-o") + 1]), config["aliases"])
    _exit(code)


def _start_compile(config: dict[str, Any], role: str, args: list[str]) -> NoReturn:
    args = arguments.without_conda(args, config["python_prefix"])
    if role == "nvcc":
        args = args + config["nvcc_flags"]
    args = arguments.relative_paths(args, config["work"], str(Path.cwd()))
    source = str(arguments.source(args))
    is_ahead = "EXTMATRIX_AHEAD" in os.environ
    if not is_ahead:
        _note(config, event="asked", role=role, source=source, args=args)
    if role == "nvcc":  # the pool decides on threads, and they change no byte
        args = arguments.without_threads(args)
        for name in filter(os.environ.get, _NVCC_VARIABLES):
            os.environ[name] = " ".join(arguments.without_threads(os.environ[name].split(" ")))
    os.environ["EXTMATRIX_COMPILING"] = role
    if config["ccache"]:
        _cached(config, role, args, source)
    if is_ahead:  # nothing would keep the object
        sys.exit(0)
    _compile(config, role, args, source)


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
        _compile(config, role, args, arguments.source(args) or os.devnull)
    if arguments.source(args):
        _start_compile(config, role, args)
    if "-o" in args and {"-E", "-S", *arguments.COMPILE_FLAGS}.isdisjoint(args):
        _note(config, event="linked")
        if role != "nvcc":
            args = [*config["prefix_maps"], *arguments.without_conda(args, config["python_prefix"])]
            # The symbol table holds the names of nvcc's temporary files, which differ every time.
            args += [] if "-r" in args else ["-Wl,-s"]
    os.execv(config["programs"][role], [config["programs"][role], *args])
