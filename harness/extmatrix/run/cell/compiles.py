"""A build's compiles as the host sees them: their progress, and then their cost."""

import os
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from pathlib import Path

from extmatrix.model import Span
from extmatrix.run.cell import shared_cache, toolchain
from extmatrix.run.cell.report import Report
from extmatrix.run.cell.workspace import Workspace
from extmatrix.system.files import sha256_json, write_atomically
from extmatrix.system.logs import Log

_EVERY = 2.0  # seconds


def describe(done: int, running: int, total: int, seconds: float) -> str:
    """`total` is 0 if it is not known. `seconds` have passed since the first compile began."""
    if total <= done:
        return f"{done} done, {running} compiling"
    if not done:
        return f"0 of {total} files done"
    progress = min(done + running / 2, total)  # on average, a running compile is half done
    left = seconds / progress * (total - progress)
    amount = f"{left / 60:.0f} min" if left > 90 else f"{left:.0f} s"
    return f"{done} of {total} files done, about {amount} left"


def _last_total(space: Workspace) -> Path:
    name = sha256_json([space.cell.extension.name, space.cell.uses_cuda])[:16]
    return space.request.store.compiles / "history" / f"{name}.files"


def _follow(space: Workspace, say: Callable[[str], None], ended: threading.Event) -> None:
    record, first = _last_total(space), 0.0
    remembered = int(record.read_text()) if record.exists() else 0
    while not ended.wait(_EVERY):
        if asked := len(toolchain.events(space, "asked")):
            first = first or time.monotonic() - _EVERY / 2
            under_way = len(list(space.work.glob("queue/*")))
            done = max(len(toolchain.events(space, "compiled")), asked - under_way)
            surveyed = len(toolchain.events(space, "asked", "survey.jsonl"))
            running = len(list(space.work.glob("queue/running-*")))
            say(describe(done, running, surveyed or remembered, time.monotonic() - first))


@contextmanager
def attended(space: Workspace, log: Log, say: Callable[[str], None]) -> Iterator[None]:
    """While a build runs, serve it the shared cache and report its progress."""
    ended = threading.Event()
    follower = threading.Thread(target=_follow, args=(space, say, ended))
    cached = space.request.settings.compile_cache and space.tools.ccache
    with shared_cache.serve(space, log) if cached else nullcontext():
        follower.start()
        try:
            yield
        finally:
            ended.set()
            follower.join()


def cost(space: Workspace, log: Log, seconds: float) -> Report:
    """The metrics and the timeline of the build that has just ended."""
    asked, compiled = toolchain.events(space, "asked"), toolchain.events(space, "compiled")
    if not any(event.code for event in compiled):
        write_atomically(_last_total(space), str(len(asked)))
    spans = []
    for event in compiled:
        path = os.path.relpath(Path(event.folder, event.source), space.work).partition("/")[2]
        log.say(f"Compiled {path} in {event.seconds:.1f} s")
        times = round(event.started, 2), round(event.seconds, 2)
        spans.append(Span(event.role, *times, path, event.threads, event.includes_python))
    metrics = {
        "build_seconds": round(seconds, 2),
        "compiles": len(compiled),
        "cache_hits": max(len(asked) - len(compiled), 0),
        "compile_cpu_seconds": round(sum(event.cpu_seconds for event in compiled), 2),
        "compile_slots": toolchain.slots(space),
    }
    if compiled:
        metrics["peak_memory_bytes"] = max(event.peak_bytes for event in compiled)
    return Report(metrics=metrics, timeline=tuple(spans))
