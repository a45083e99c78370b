"""Running pytest in the cell, on the installed extension."""

import shutil
from dataclasses import dataclass, field
from pathlib import Path

from extmatrix.model import CaseResult
from extmatrix.records import bundle
from extmatrix.records.bundle import Manifest
from extmatrix.run.cell.workspace import Workspace, parse
from extmatrix.system.logs import Log
from extmatrix.system.process import Outcome

USAGE_ERROR = 4
# The files that pytest takes its settings from, in its own order, with the mark that it looks for.
_CONFIGS = {
    "pytest.toml": "",
    "pytest.ini": "",
    ".pytest.ini": "",
    "pyproject.toml": "[tool.pytest",
    "tox.ini": "[pytest]",
    "setup.cfg": "[tool:pytest]",
}


@dataclass(frozen=True)
class Session:
    outcome: Outcome
    exit: int | None = None  # pytest's own; None if it never got to give one
    cases: list[CaseResult] = field(default_factory=list)
    kernels: list[str] = field(default_factory=list)
    watched: set[str] = field(default_factory=set)  # the tests that ran under the profiler
    last: str | None = None  # the last test to start
    gpu_error: str | None = None


@dataclass(frozen=True)
class _Answer:
    exit: int | None = None
    gpu_error: str | None = None


@dataclass(frozen=True)
class _Event:
    started: str | None = None
    watched: bool = False
    kernels: tuple[str, ...] = ()
    case: CaseResult | None = None


def _config(space: Workspace, folder: Path, tests: tuple[str, ...]) -> Path:
    """Named outright, so that pytest cannot take one from above the work folder."""
    first = Path(tests[0].partition("::")[0])
    for parent in (first, *first.parents):
        for name, mark in _CONFIGS.items():
            path = folder / parent / name
            if path.is_file() and mark in path.read_text(errors="replace"):
                return path
    (space.work / "pytest.ini").write_text("[pytest]\n")
    return space.work / "pytest.ini"


def _located(space: Workspace, folder: Path, test: str) -> str:
    """Tests that live inside the package run inside the installed one, for its relative imports."""
    path, mark, name = test.partition("::")
    parts = Path(path).parts
    inner = parts[1:] if parts[:1] in (("src",), ("python",)) else parts
    if len(inner) < 2 or inner[0] in ("test", "tests") or not (space.site / inner[0]).is_dir():
        return test
    package = folder.joinpath(*parts[: len(parts) - len(inner) + 1])
    shutil.copytree(package, space.site / inner[0], dirs_exist_ok=True)
    return f"{space.site.joinpath(*inner)}{mark}{name}"


def run(
    space: Workspace, log: Log, manifest: Manifest, step: str, watch: bool, under: list[str]
) -> Session:
    folder = space.work / "bundle" / bundle.CHECKS
    tests = [_located(space, folder, test) for test in manifest.checks.tests]
    root = space.site if all(test.startswith("/") for test in tests) else folder
    args = ["-c", str(_config(space, folder, manifest.checks.tests)), f"--rootdir={root}"]
    # Uncaptured, a test's output goes to the capped log rather than to disk and memory.
    args += [f"--confcutdir={root}", "--capture=no", "-v", "--tb=short", "--color=no"]
    args += ["-p", "no:cacheprovider", "--continue-on-collection-errors"]
    args += [*space.cell.extension.pytest_args, *tests]
    events = space.work / "calls/events.jsonl"
    request = {"folder": folder, "events": events, "gpu": space.request.gpu is not None}
    request["kernels"] = manifest.kernels if watch else ()
    for overrides in ([], ["-o", "addopts=", "-o", "required_plugins="]):
        events.write_text("")
        request["args"] = [*overrides, *args]
        outcome, given = space.call(
            "testing", request, _Answer, log, space.deadline(step), under=under
        )
        answer = given or _Answer()
        if overrides or answer.exit != USAGE_ERROR or "conftest" in log.text():
            break
        log.restart(
            "The project's pytest options need a plugin that is not here: leaving them out."
        )
    return _session(outcome, answer.exit, answer.gpu_error, events)


def _session(outcome: Outcome, code: int | None, gpu_error: str | None, events: Path) -> Session:
    cases: dict[str, CaseResult] = {}
    kernels: list[str] = []
    watched, last = set(), None
    for line in events.read_text().split("\n")[:-1]:
        event = parse(_Event, line)
        kernels += event.kernels
        last = event.started or last
        if event.started and event.watched:
            watched.add(event.started)
        if case := event.case:
            earlier = cases.get(case.name)
            if not earlier or earlier.outcome not in ("failed", "error"):  # a failure stays
                cases[case.name] = case
    return Session(outcome, code, list(cases.values()), kernels, watched, last, gpu_error)
