"""Errors that end a command, each with advice and an exit code."""

from enum import IntEnum


class Exit(IntEnum):
    OK = 0
    FAILED = 1
    BAD_INPUT = 2
    MACHINE = 3
    INTERRUPTED = 130


class ExtmatrixError(Exception):
    """Shown to the user as a message and a fix, never as a traceback."""

    exit_code = Exit.MACHINE

    def __init__(self, message: str, fix: str = "", cause: str = "unrecognised") -> None:
        super().__init__(message, fix, cause)
        self.message = message
        self.fix = fix
        self.cause = cause

    def __str__(self) -> str:
        return self.message


class InputError(ExtmatrixError):
    """A file or an argument is wrong, or there is nothing to run."""

    exit_code = Exit.BAD_INPUT


class MachineError(ExtmatrixError):
    """The machine, the network or a tool failed. Never the extension's fault."""


class CancelledError(ExtmatrixError):
    """The run was interrupted."""

    exit_code = Exit.INTERRUPTED

    def __init__(self, message: str = "Interrupted.", fix: str = "", cause: str = "") -> None:
        super().__init__(message, fix, cause or "interrupted")
