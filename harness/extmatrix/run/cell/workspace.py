"""One job's folder and environment. Every command of a cell goes through here."""

import json
import shutil
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from extmatrix.analysis.diagnose import diagnose_text
from extmatrix.environments.backends import Environment, Request, Tools
from extmatrix.model import Cell, Finding, first_error
from extmatrix.run.cell.report import abrupt_end
from extmatrix.system.logs import Log
from extmatrix.system.process import Command, Outcome

INCELL = "extmatrix_incell"
DEADLINES = {"build": 7200.0, "load": 600.0, "test": 1800.0, "sanitize": 3600.0, "time": 900.0}

_INCELL_SOURCE = Path(__file__).parents[2] / "incell"


@dataclass(frozen=True)
class Workspace:
    request: Request
    environment: Environment
    facts: dict[str, Any] = field(default_factory=dict)  # the probe's
    extra: dict[str, str] = field(default_factory=dict)  # variables for every later command

    @property
    def cell(self) -> Cell:
        return self.request.cell

    @property
    def work(self) -> Path:
        return self.request.work

    @property
    def tools(self) -> Tools:
        return self.environment.tools

    @property
    def site(self) -> Path:
        """Where the extension, and requirements that were built for it, are installed."""
        return self.work / "site"

    @property
    def private(self) -> dict[str, str]:
        """Folders of this machine, with the names that stand for them."""
        pythons = [prefix for prefix in self.facts.get("prefixes", ()) if prefix.count("/") > 2]
        own = {str(self.request.store.root): "$STORE", str(self.work): "$WORK"}
        return {**dict.fromkeys(pythons, "$RUNTIME"), **self.tools.private, **own}

    def prepare(self) -> None:
        for name in ("bin", "home", "tmp", "site", "queue", "calls"):
            (self.work / name).mkdir()
        ignored = shutil.ignore_patterns("__pycache__")
        shutil.copytree(_INCELL_SOURCE, self.work / "tools" / INCELL, ignore=ignored)

    def deadline(self, step: str) -> float:
        return self.cell.extension.timeout or DEADLINES[step]

    def variables(self) -> dict[str, str]:
        """The whole environment of a command. Nothing of the caller's is in it."""
        work, tools, gpu = self.work, self.tools, self.request.gpu
        return {
            "PATH": ":".join([f"{work}/bin", f"{self.site}/bin", *tools.path]),
            "PYTHONPATH": ":".join([str(self.site), *tools.python_path, f"{work}/tools"]),
            "HOME": f"{work}/home",
            "TMPDIR": f"{work}/tmp",
            "USER": "extmatrix",  # torch asks for it, and a container's uid may have no name
            "LC_ALL": "C.UTF-8",
            "PYTHONUNBUFFERED": "1",
            "PYTHONHASHSEED": "0",
            "OMP_WAIT_POLICY": "PASSIVE",  # spinning threads crawl beside a compile
            "GIT_CEILING_DIRECTORIES": str(work),
            "TORCH_EXTENSIONS_DIR": f"{work}/jit",
            "CUDA_VISIBLE_DEVICES": gpu.uuid if gpu else "",
            **tools.variables,
            **self.extra,
            **self.cell.extension.env,
        }

    def run(
        self,
        argv: Sequence[str | Path],
        log: Log,
        timeout: float,
        variables: Mapping[str, str] | None = None,
        write: Callable[[bytes], object] | None = None,
    ) -> Outcome:
        env = {**self.variables(), **(variables or {})}
        command = Command([str(part) for part in argv], self.work, env, timeout, self._queueing)
        return self.environment.run(command, write or log.write)

    def call(
        self,
        module: str,
        request: Mapping[str, Any],
        log: Log,
        timeout: float,
        variables: Mapping[str, str] | None = None,
        under: Sequence[str] = (),
    ) -> tuple[Outcome, Any]:
        """Run an in-cell module. The answer is None if it gave none."""
        question, answer = self.work / "calls/request.json", self.work / "calls/answer.json"
        question.write_text(json.dumps(request, default=str))
        answer.unlink(missing_ok=True)
        argv = [*under, self.tools.python, "-m", INCELL, module, question, answer]
        outcome = self.run(argv, log, timeout, variables)  # type: ignore[arg-type]
        try:
            return outcome, json.loads(answer.read_text())
        except (OSError, ValueError):
            return outcome, None

    def diagnose(self, text: str) -> list[Finding]:
        cell, torch = self.cell, self.facts.get("torch") or {}
        known = {"python": cell.python, "compiler": cell.compiler}
        known["torch"] = torch.get("version", cell.torch)
        known |= {"cuda": cell.cuda} if cell.uses_cuda else {}
        known |= {"sdist": "yes"} if cell.extension.source.kind == "pypi" else {}
        return diagnose_text(text, known)

    def explain(self, outcome: Outcome, log: Log, step: str, what: str) -> tuple[Finding, ...]:
        """Why a command failed: always an error first."""
        abrupt = abrupt_end(outcome, what, self.deadline(step))
        if outcome.timed_out:
            return (abrupt,)
        findings = self.diagnose(log.text())
        error = first_error(findings)
        if error and (outcome.returncode > 0 or error.cause not in ("unrecognised", "crashed")):
            return tuple(findings)
        if outcome.returncode <= 0:
            return (abrupt,)
        last = log.text().strip().rpartition("\n")[2][:500]
        return (Finding("unrecognised", "error", f"{what} failed.", "Read the log.", last),)

    def _queueing(self) -> bool:
        states = {marker.name.partition("-")[0] for marker in (self.work / "queue").iterdir()}
        return states == {"waiting"}
