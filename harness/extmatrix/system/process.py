"""Running one command, with a deadline, so that nothing that it starts outlives it."""

import os
import select
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from extmatrix.model.errors import CancelledError, InputError, MachineError

_GUARD = Path(__file__).parents[1] / "incell" / "guard.py"
_TICK = 0.2

# Set on Ctrl-C. Every wait in every thread ends with CancelledError.
cancelled = threading.Event()


def check_cancelled() -> None:
    if cancelled.is_set():
        raise CancelledError


@dataclass(frozen=True)
class Command:
    argv: Sequence[str]
    cwd: Path
    env: Mapping[str, str] = field(default_factory=dict)  # all of it: nothing is inherited
    timeout: float = 3600
    # True while the command only queues for a compile slot, which does not count as its time.
    queueing: Callable[[], bool] = lambda: False


@dataclass(frozen=True)
class Outcome:
    returncode: int  # negative for a signal
    timed_out: bool = False

    @property
    def ok(self) -> bool:
        return self.returncode == 0 and not self.timed_out


class Deadline:
    def __init__(self, command: Command) -> None:
        self._queueing = command.queueing
        self._left = command.timeout
        self._checked = time.monotonic()

    def passed(self) -> bool:
        elapsed = time.monotonic() - self._checked
        if elapsed >= _TICK:
            self._checked += elapsed
            self._left -= 0 if self._queueing() else elapsed
        return self._left <= 0


def run(command: Command, write: Callable[[bytes], object]) -> Outcome:
    """Run a command under the guard, passing its output, both streams, to `write`."""
    check_cancelled()
    # The status comes by pipe: where SIGCHLD is ignored, as under Ray, waitpid reports 0.
    status_out, status_in = os.pipe()
    guarded = {f"EXTMATRIX_GUARDED_{name}": value for name, value in command.env.items()}
    with os.fdopen(status_out, "rb") as status:
        try:
            guard = subprocess.Popen(
                [sys.executable, "-I", "-S", _GUARD, str(status_in), *command.argv],
                cwd=command.cwd,
                env={**os.environ, **guarded, "EXTMATRIX_GUARDED": "1"},
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
                pass_fds=[status_in],
                start_new_session=True,
            )
        finally:
            os.close(status_in)
        # Leaving closes the guard's input, on which it ends every process under it.
        with guard:
            assert guard.stdout
            finished = _pump(guard.stdout.fileno(), status.fileno(), write, Deadline(command))
        code = status.read()
    if finished and not code:
        raise MachineError(f"The process that watched {command.argv[0]} was killed.")
    return Outcome(int(code or -9), timed_out=not finished)


def _pump(output: int, status: int, write: Callable[[bytes], object], deadline: Deadline) -> bool:
    poll = select.poll()
    poll.register(output, select.POLLIN)
    poll.register(status, 0)  # wakes only when the guard is gone
    while not deadline.passed():
        check_cancelled()
        ready = dict(poll.poll(_TICK * 1000))
        data = os.read(output, 1 << 20) if output in ready else b""
        if data:
            write(data)
        elif ready:
            return True
    return False


def attach(command: Command) -> int:
    """Run a command on this terminal. Ctrl-C is then the command's to handle."""
    main = threading.current_thread() is threading.main_thread()  # no other may set a handler
    before = signal.signal(signal.SIGINT, lambda *_: None) if main else None
    try:
        code = subprocess.call(command.argv, cwd=command.cwd, env=command.env)
    except FileNotFoundError as error:
        raise InputError(f"The cell has no command {command.argv[0]}.") from error
    finally:
        if main:
            signal.signal(signal.SIGINT, before)
    return 128 - code if code < 0 else code


def capture(command: Command) -> tuple[Outcome, str]:
    output = bytearray()
    return run(command, output.extend), output.decode(errors="replace")


def tool(*argv: str | Path, cwd: Path, **variables: str) -> Command:
    """A command of our own, such as uv or git. It sees the caller's proxy and index settings."""
    return Command([str(part) for part in argv], cwd, {**os.environ, **variables})
