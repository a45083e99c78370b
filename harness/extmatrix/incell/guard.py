"""guard.py STATUS_FD COMMAND...: run a command, then end every process that it left.

The guard also ends them all when its input closes, which covers a deadline, Ctrl-C and a parent
that was killed. A process group would not do: ninja and daemons leave theirs.

The Python that runs the guard may need other variables than the command, such as its own
LD_LIBRARY_PATH. So if EXTMATRIX_GUARDED is set, the command gets only the variables that are named
EXTMATRIX_GUARDED_NAME, each as NAME.
"""

from __future__ import annotations

import ctypes
import os
import select
import signal
import sys

PR_SET_CHILD_SUBREAPER = 36
GUARDED = "EXTMATRIX_GUARDED"


def _take_the_commands_variables() -> None:
    if GUARDED in os.environ:
        ours = dict(os.environ)
        os.environ.clear()  # posix_spawnp searches this process's own PATH
        for name, value in ours.items():
            if name.startswith(f"{GUARDED}_"):
                os.environ[name[len(GUARDED) + 1 :]] = value


def _children() -> list[int]:
    found = []
    for name in os.listdir("/proc"):  # noqa: PTH208 - pathlib takes longer to import than this
        try:
            with open(f"/proc/{int(name)}/stat", "rb") as stat:  # noqa: PTH123
                if int(stat.read().rpartition(b")")[2].split()[1]) == os.getpid():
                    found.append(int(name))
        except (OSError, ValueError, IndexError):
            continue
    return found


def _end_descendants() -> None:
    # Orphans become our children, so killing one generation brings up the next.
    while True:
        try:
            os.waitpid(-1, os.WNOHANG)
        except ChildProcessError:
            return
        for pid in _children():
            try:
                os.kill(pid, signal.SIGKILL)
            except PermissionError:
                return
            os.waitpid(pid, 0)


def _wait(child: int, signals: int) -> int:
    while True:
        pid, status = os.waitpid(-1, os.WNOHANG)
        if pid == child:
            return os.waitstatus_to_exitcode(status)
        if pid == 0:
            stopped = 0 in select.select([0, signals], [], [])[0]
            if stopped or signal.SIGTERM in os.read(signals, 4096):
                return -signal.SIGKILL


def main(status: int, argv: list[str]) -> None:
    os.set_inheritable(status, False)
    _take_the_commands_variables()
    os.umask(0o022)  # file modes end up in the wheel
    ctypes.CDLL(None).prctl(PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
    signals, wakeup = os.pipe()
    os.set_blocking(wakeup, False)
    signal.set_wakeup_fd(wakeup, warn_on_full_buffer=False)
    for number in (signal.SIGCHLD, signal.SIGTERM):
        signal.signal(number, lambda *_: None)
    try:
        child = os.posix_spawnp(
            argv[0],
            argv,
            os.environ,
            file_actions=[(os.POSIX_SPAWN_OPEN, 0, os.devnull, os.O_RDONLY, 0)],
            setpgroup=0,
            setsigdef=[signal.SIGPIPE, signal.SIGXFSZ, signal.SIGINT],
        )
    except OSError as error:
        print(f"{argv[0]}: {error.strerror}", flush=True)
        code = 127
    else:
        code = _wait(child, signals)
    _end_descendants()
    os.write(status, b"%d" % code)


if __name__ == "__main__":
    main(int(sys.argv[1]), sys.argv[2:])
