"""A command in a container, on the caller's terminal."""

import os
import signal
import socket
import termios
import threading
import time
import tty
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import replace

from extmatrix.environments.backends import docker_container as containers
from extmatrix.environments.backends.docker_container import Spec
from extmatrix.environments.images.engine import explained
from extmatrix.system.process import Command

# The SDK loses output that arrives with the engine's answer, so the command waits for a line.
_ON_OUR_WORD = ("/bin/sh", "-c", 'read -r _; exec "$@"', "sh")


@contextmanager
def _handed_over(resize: Callable[[], None]) -> Iterator[None]:
    """Every key, Ctrl-C too, goes to the container's terminal, which follows ours in size."""
    mode = termios.tcgetattr(0)
    before = signal.signal(signal.SIGWINCH, lambda *_: resize())
    try:
        tty.setraw(0, termios.TCSANOW)
        resize()
        yield
    finally:
        termios.tcsetattr(0, termios.TCSADRAIN, mode)
        signal.signal(signal.SIGWINCH, before)


def _send_input(line: socket.socket) -> None:
    with suppress(OSError):
        data = b"\n"
        while data:
            with suppress(TimeoutError):
                data = data[line.send(data) :] or os.read(0, 1 << 16)
    with suppress(OSError):
        line.shutdown(socket.SHUT_WR)


def _terminal_output(line: socket.socket) -> Iterator[tuple[int, bytes]]:
    echo = b"\r\n"  # of the line that started the command
    for data in containers.chunks(line):
        yield containers.STDOUT, data.removeprefix(echo)
        echo = b"" if data else echo


def attach(spec: Spec, command: Command) -> int:
    engine, terminal = spec.engine, os.isatty(0) and os.isatty(1)
    # The engine never closes a terminal's input, so another process holds the container open.
    keeper = containers.guarded(spec, replace(command, argv=["/bin/sleep", "infinity"]))
    argv = [*_ON_OUR_WORD, *containers.only_own_variables(command), *command.argv]
    with ExitStack() as stack, explained("run the command"):
        container, _ = stack.enter_context(containers.started(spec, keeper, command.cwd))
        process = engine.exec_create(container, argv, stdin=True, tty=terminal)
        connection = engine.exec_start(process, tty=terminal, socket=True)
        stack.callback(containers.hang_up, connection)
        line = containers.raw(connection)

        def resize() -> None:
            with suppress(OSError):
                columns, rows = os.get_terminal_size(1)
                engine.exec_resize(process, rows, columns)

        if terminal:
            stack.enter_context(_handed_over(resize))
        threading.Thread(target=_send_input, args=[line], daemon=True).start()
        for stream, data in _terminal_output(line) if terminal else containers.frames(line):
            while data:
                data = data[os.write(stream, data) :]
        while (state := engine.exec_inspect(process))["Running"]:
            time.sleep(0.02)
        return int(state["ExitCode"])
