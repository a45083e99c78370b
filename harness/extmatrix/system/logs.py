"""A step's log: capped in size, and free of credentials and of this machine's paths."""

from collections.abc import Mapping
from pathlib import Path
from types import TracebackType
from typing import Self

from extmatrix.system.credentials import hide_credentials

HEAD_BYTES = 2 << 20
ERROR_BYTES = 256 << 10
TAIL_BYTES = 1 << 20

_ERROR_MARKS = (b"error:", b"Error:", b"ERROR", b"FAILED", b"error ", b"undefined reference")


def scrub(text: str, paths: Mapping[str, str] | None = None) -> str:
    """Replace each of `paths` by its placeholder, and hide credentials in URLs."""
    for path, name in sorted((paths or {}).items(), key=lambda item: -len(item[0])):
        text = text.replace(path, name)
    return hide_credentials(text)


class Log:
    """Keeps the start, the first error after it, and the end of any amount of output."""

    def __init__(self, path: Path, paths: Mapping[str, str] | None = None) -> None:
        path.parent.mkdir(parents=True, exist_ok=True)
        self.path = path
        self._paths = paths
        self._file = path.open("wb")
        self._room = HEAD_BYTES
        self._pending = bytearray()
        self._error = bytearray()
        self._dropped = 0

    def __enter__(self) -> Self:
        return self

    def __exit__(
        self, kind: type | None, error: BaseException | None, trace: TracebackType | None
    ) -> None:
        with self._file:
            self.flush()

    def say(self, line: str) -> None:
        self.write(line.encode(errors="backslashreplace") + b"\n")

    def write(self, data: bytes) -> None:
        self._pending += data
        if self._room:
            # Whole lines only, so that a path or a token is never scrubbed in halves.
            end = self._pending.rfind(b"\n", 0, self._room) + 1
            self._room = 0 if len(self._pending) > self._room else self._room - end
            self._emit(self._pending[:end])
            del self._pending[:end]
        if len(self._pending) > 2 * TAIL_BYTES:
            end = self._pending.find(b"\n", -TAIL_BYTES - 4096, -TAIL_BYTES) + 1
            self._drop(end or len(self._pending) - TAIL_BYTES)

    def flush(self) -> None:
        """Put all that is kept on disk, so that the log can be read."""
        if self._dropped:
            cut = b"\n[extmatrix: output left out here; %d bytes in all]\n" % self._dropped
            self._emit(cut + (self._error + cut if self._error else b""))
        self._emit(self._pending)
        self._pending, self._error, self._dropped = bytearray(), bytearray(), 0

    def restart(self, why: str) -> None:
        """Set this attempt aside, so that its errors are not blamed on the next."""
        earlier = self.path.with_suffix(".first.log")
        earlier.write_text(self.text(), encoding="utf-8")
        self._file.seek(0)
        self._file.truncate()
        self._room = HEAD_BYTES
        self.say(f"{why} The first attempt is in {earlier.name}.")

    def text(self) -> str:
        self.flush()
        return self.path.read_text(encoding="utf-8")

    def last_line(self) -> str:
        return self.text().strip().rpartition("\n")[2]

    def _drop(self, end: int) -> None:
        start = 0
        if not self._error:
            marks = [at for mark in _ERROR_MARKS if (at := self._pending.find(mark, 0, end)) >= 0]
            start = max(min(marks) - 4096, 0) if marks else end
        kept = self._pending[start : min(end, start + ERROR_BYTES - len(self._error))]
        self._error += kept
        self._dropped += end - len(kept)
        del self._pending[:end]

    def _emit(self, data: bytes | bytearray) -> None:
        if data:
            self._file.write(scrub(data.decode(errors="replace"), self._paths).encode())
            self._file.flush()
