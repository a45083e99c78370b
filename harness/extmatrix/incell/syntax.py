"""Checks compile commands against several torch releases' headers, and generates no code.

A file is checked with torch's headers skimmed. An error counts only once the whole text gives it.
"""

from __future__ import annotations

import json
import os
import re
import shlex
import subprocess
import sys
import tempfile
import threading
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

from . import arguments, skimming, slots

_MEMORY = 2 << 30  # for all of torch/extension.h
_OUTPUT_KINDS = {*arguments.COMPILE_FLAGS, "-ptx", "-cubin", "-fatbin", "-shared", "--shared"}
_OUTPUT_KINDS |= {"--ptx", "--cubin", "--fatbin", "--keep", "-keep", "-save-temps"}
_ERROR = re.compile(r"(?m)^.*\berror\b.*")
_ENTERED = re.compile(rb'(?m)^# 1 "([^<"\n][^"\n]*)"')


class _FailedError(Exception):
    """Its argument is what the compiler printed."""


class _File:
    """One command, with a folder for what its steps write."""

    def __init__(self, config: dict[str, Any], command: dict[str, Any], scratch: str) -> None:
        self.role, self.source, self.skims = command["role"], command["source"], command["skim"]
        self.program, self.work = config["programs"][self.role], config["work"]
        args = arguments.without_conda(command["args"], config["python_prefix"])
        args = arguments.without(arguments.without_header_list(args), "-o")
        self.args = [a for a in args if a not in _OUTPUT_KINDS and "diagnostics-color" not in a]
        self.folder, self.scratch = command["folder"], Path(scratch)
        self.env = os.environ | {"EXTMATRIX_COMPILING": self.role, "TMPDIR": scratch}

    def run(self, *argv: str) -> str:
        done = subprocess.run(argv, cwd=self.folder, env=self.env, capture_output=True)
        output = (done.stderr + done.stdout).decode(errors="replace")
        if done.returncode < 0:
            output += f"\n{self.role}: fatal error: Killed signal terminated program"
        if done.returncode:
            raise _FailedError(output)
        return output

    def passes(self) -> list[tuple[list[str], Path, list[str], list[list[str]]]]:
        """For each: how to preprocess, the text, its check, and the steps of the real compiler."""
        if self.role == "nvcc":
            return self._nvcc_passes()
        text = self.scratch / ("text.i" if self.source.endswith(".c") else "text.ii")
        first_only = "-ferror-limit=1" if "clang" in Path(self.program).name else "-fmax-errors=1"
        check = [self.program, "-fsyntax-only", first_only]
        flags = arguments.without(self.args, "-x", "-include")
        flags = [flag for flag in flags if Path(self.folder, flag).resolve() != Path(self.source)]
        preprocess = [self.program, *self.args, "-E", "-Wfatal-errors", "-o", str(text)]
        return [(preprocess, text, [*check, *flags, str(text)], [[*check, *self.args]])]

    def _nvcc_passes(self) -> list[tuple[list[str], Path, list[str], list[list[str]]]]:
        """nvcc's own steps. cudafe++ reads host and device code alike, so it checks both texts."""
        listed = self.run(self.program, *self.args, "-c", "-o", f"{self.scratch}/o.o", "--dryrun")
        steps = re.findall(r"(?m)^#\$ (.*)", listed)
        settings = (re.fullmatch(r"(\w+)=(.*)", step) for step in steps)
        self.env |= {setting[1]: setting[2].strip() for setting in settings if setting}
        front_end = next((step for step in steps if step.startswith("cudafe++")), None)
        if not front_end:  # a C++ file, which nvcc only hands on
            step = next(step for step in steps if " -c " in step)
            self.role, self.program, *args = "cxx", *shlex.split(step)
            self.args = [arg for arg in arguments.without(args, "-o") if arg != "-c"]
            return self.passes()
        host_text = shlex.split(front_end)[-1]
        if "--gen_module_id_file" not in front_end:  # in older toolkits, an earlier step makes it
            front_end = front_end.replace(" --module_id_f", " --gen_module_id_file --module_id_f")
        found = []
        for step, after in zip(steps, steps[1:]):
            if " -E " in step:
                text = shlex.split(step)[-1]
                check = ["/bin/sh", "-c", front_end.replace(host_text, text)]
                preprocess = ["/bin/sh", "-c", f"{step} -Wfatal-errors"]
                after = after.replace(" --gen_module_id_file", "")
                after = after.replace(" --module_id_f", " --gen_module_id_file --module_id_f")
                found.append(
                    (preprocess, Path(text), check, [preprocess, ["/bin/sh", "-c", after]])
                )
        host = [each for each in found if str(each[1]) == host_text]
        return [*host, *(each for each in found if each not in host)][:2]

    def has_device_branches(self, files: list[str]) -> bool:
        own = (Path(self.folder, file) for file in files)
        surveys = Path(self.work, "surveys")
        return any(
            b"__CUDA_ARCH__" in file.read_bytes()
            for file in own
            if file.resolve().is_relative_to(surveys) and file.is_file()
        )


class _Checker:
    def __init__(self, request: dict[str, Any]) -> None:
        self._config = config = json.loads(Path(request["config"]).read_text())
        self._pool = slots.Pool(Path(config["pool"]), config["slots"], config["memory"])
        self._installed = request["installed"]
        self._turns: dict[str, threading.Lock] = defaultdict(threading.Lock)
        self._without_torch: dict[str, dict[str, str] | None] = {}
        self._confirmed: dict[str, str] = {}  # from a skimmed text's error to the whole one's
        self._broken: set[str] = set()

    def __call__(self, release: dict[str, Any], command: dict[str, Any]) -> dict[str, str]:
        name = release["name"]
        if name in self._broken:
            return {"outcome": "skipped"}
        # A file that reads no torch header is checked once for all releases with the same flags.
        apart = [arg.replace(release["include"], "/nonexistent") for arg in command["args"]]
        with self._turns[key := repr([command["folder"], apart]).replace(command["copy"], "")]:
            if key not in self._without_torch:
                self._without_torch[key] = self._in_slot(None, command | {"args": apart})
        result = self._without_torch[key] or self._in_slot(release, command)
        assert result
        if result["outcome"] == "failed":
            self._broken.add(name)
        return result

    def _in_slot(
        self, release: dict[str, Any] | None, command: dict[str, Any]
    ) -> dict[str, str] | None:
        waiting, running = (
            Path(self._config["work"], "queue", f"{state}-{threading.get_ident()}")
            for state in ("waiting", "running")
        )
        waiting.touch()  # the host's deadline does not count this time
        held = slots.take(self._pool, _MEMORY), slots.share_machine(self._pool.folder)
        waiting.rename(running)
        try:
            Path(command["folder"]).mkdir(parents=True, exist_ok=True)
            with tempfile.TemporaryDirectory() as scratch:
                outcome = self._check(_File(self._config, command, scratch), release)
            return {"outcome": outcome} if outcome else None
        except _FailedError as error:
            return {"outcome": "failed", "output": error.args[0]}
        finally:
            running.unlink()
            slots.release(*held)

    def _check(self, file: _File, release: dict[str, Any] | None) -> str | None:
        """With no release, None says that the file needs torch's headers."""
        for preprocess, text, check, real in file.passes():
            try:
                file.run(*preprocess)
            except _FailedError:
                if release:
                    raise
                return None
            files = [os.fsdecode(name) for name in _ENTERED.findall(text.read_bytes())]
            if any(name.startswith(f"{self._installed}/") for name in files):
                return "installed-headers"
            # A warning in the part that skimming drops would be an error too.
            if release and file.skims and not {"-Werror", "all-warnings"} & set(file.args):
                file.run(
                    sys.executable, "-I", "-S", skimming.__file__, str(text), release["include"]
                )
                self._skimmed(file, check, real, release["include"])
            else:
                for step in real[-1:]:
                    file.run(*step)
            if file.role != "nvcc" or not file.has_device_branches(files):
                break
        return "passed"

    def _skimmed(self, file: _File, check: list[str], real: list[list[str]], include: str) -> None:
        try:
            file.run(*check)
        except _FailedError as error:
            first = _ERROR.search(error.args[0])
            # The same error in the project's own file needs confirming on one release only.
            key = first[0] if first and include not in first[0] else ""
            if not (key and key in self._confirmed):
                try:
                    for step in real:
                        file.run(*step)
                    return
                except _FailedError as whole:
                    self._confirmed[key] = whole.args[0]
                    raise
            raise _FailedError(self._confirmed[key]) from None


def main(request: dict[str, Any]) -> dict[str, list[dict[str, str]]]:
    """For each release, an outcome for each command. A release is given up at its first failure."""
    check, answers = _Checker(request), {}
    with ThreadPoolExecutor(request["threads"]) as threads:
        started = {
            release["name"]: [threads.submit(check, release, each) for each in release["commands"]]
            for release in request["releases"]
        }
        for name, checks in started.items():
            answers[name] = [each.result() for each in checks]
            print(f"checked {name}")
    return answers
