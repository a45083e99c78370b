"""Runs pytest. Each event is written at once, so that a crash loses none."""

from __future__ import annotations

import json
import os
from collections.abc import Generator
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from . import hooks, witness

DETAIL_CHARS = 8000


def _clipped(text: str) -> str:
    half = DETAIL_CHARS // 2
    return text if len(text) <= DETAIL_CHARS else f"{text[:half]}\n[...]\n{text[-half:]}"


class Recorder:
    def __init__(self, events: str, kernels: list[str]) -> None:
        self._events = Path(events)
        self._own = witness.spellings(kernels) if kernels else set()  # those to watch for
        self._passed = False

    def note(self, **event: Any) -> None:
        with self._events.open("a") as file:
            file.write(json.dumps(event) + "\n")

    def watch(self, name: str) -> Generator[None, Any, None]:
        self.note(started=name, watched=bool(self._own))
        self._passed = False
        with ExitStack() as stack:
            seen = stack.enter_context(witness.watching()) if self._own else []
            yield
        own = sorted(self._own.intersection(seen))
        if own and self._passed:
            self.note(kernels=[name[:200] for name in own[:20]])
            self._own = set()  # one sighting is proof, and profiling slows the rest

    def pytest_collectreport(self, report: Any) -> None:
        if not report.passed:
            self._report(report, "error" if report.failed else "skipped")

    def pytest_runtest_logreport(self, report: Any) -> None:
        if report.failed:
            self._report(report, "failed" if report.when == "call" else "error")
        elif report.skipped:
            self._report(report, "xfailed" if hasattr(report, "wasxfail") else "skipped")
        elif report.when == "call":
            self._passed = True
            self._report(report, "passed")

    def _report(self, report: Any, outcome: str) -> None:
        detail = report.longreprtext if report.failed else ""
        if isinstance(report.longrepr, tuple):
            message = report.longrepr[2].removeprefix("Skipped: ")
        else:
            crash = getattr(getattr(report.longrepr, "reprcrash", None), "message", "")
            message = getattr(report, "wasxfail", "") or crash or detail.strip().rpartition("\n")[2]
        case = {
            "name": report.nodeid or "collection",
            "outcome": outcome,
            "seconds": round(getattr(report, "duration", 0.0), 4),
            "message": message.removeprefix("E ").strip()[:1000],
            "detail": _clipped(detail),
        }
        self.note(case=case)


def main(request: dict[str, Any]) -> dict[str, Any]:
    hooks.install()
    import pytest

    if request["gpu"]:
        import torch

        try:
            torch.zeros(1, device="cuda").add_(1).item()
        except Exception as error:
            return {"gpu_error": str(error)}
    recorder = Recorder(request["events"], request["kernels"])

    class Watcher:
        @pytest.hookimpl(hookwrapper=True)
        def pytest_runtest_protocol(self, item: Any) -> Generator[None, Any, None]:
            yield from recorder.watch(item.nodeid)

    os.chdir(request["folder"])
    return {"exit": int(pytest.main(request["args"], plugins=[recorder, Watcher()]))}
