"""The compile cache that machines share: a folder, or an HTTP server that takes GET and PUT.

ccache reaches it through a socket in the work folder, by its storage helper protocol. So the cell
sees no address and no password, needs no network, and cannot get around `read-only`.
"""

import os
import socketserver
import struct
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from extmatrix.run.cell.workspace import Workspace
from extmatrix.system.files import write_atomically
from extmatrix.system.logs import Log

SOCKET = "shared-cache.sock"

_GREETING = b"\1\1\0"  # version 1, with one capability: get, put and remove
_GET, _PUT, _REMOVE = b"\0", b"\1", b"\2"
_DONE, _NOT_DONE = b"\0", b"\1"
_SECONDS = 10.0  # for one transfer
_MOST_BYTES = 1 << 30


@dataclass
class SharedCache:
    location: str
    read_only: bool
    problem: str = ""  # the first one ends its use in this build

    def get(self, name: str) -> bytes | None:
        if not self._is_http():
            path = self._path(name)
            return path.read_bytes() if path.is_file() else None
        import requests

        answer = requests.get(f"{self.location.rstrip('/')}/{name}", timeout=_SECONDS)
        if answer.status_code == 404:
            return None
        answer.raise_for_status()
        return answer.content

    def put(self, name: str, value: bytes) -> None:
        if self._is_http():
            import requests

            url = f"{self.location.rstrip('/')}/{name}"
            requests.put(url, value, timeout=_SECONDS).raise_for_status()
        else:
            write_atomically(self._path(name), value)

    def _is_http(self) -> bool:
        return self.location.startswith(("http://", "https://"))

    def _path(self, name: str) -> Path:
        folder = self.location.removeprefix("file://").removeprefix("file:")
        if "://" in folder:
            raise ValueError
        return Path(folder, name).expanduser()

    def attempt(self, name: str, value: bytes | None) -> bytes | None:
        """Get, or put `value`. In a thread, since a dead mount or a slow server has no deadline."""
        answers: list[bytes | None] = []

        def transfer() -> None:
            try:
                if value is None:
                    answers.append(self.get(name))
                else:
                    self.put(name, value)
            except (OSError, ValueError) as error:  # its own text may quote the address
                status = getattr(getattr(error, "response", None), "status_code", None)
                self.problem = f"HTTP status {status}" if status else type(error).__name__

        if not self.problem:
            thread = threading.Thread(target=transfer, daemon=True)
            thread.start()
            thread.join(_SECONDS)
            if thread.is_alive():
                self.problem = f"no answer within {_SECONDS:g} s"
        return answers[0] if answers else None


def _handler(cache: SharedCache) -> type[socketserver.StreamRequestHandler]:
    class Handler(socketserver.StreamRequestHandler):
        def handle(self) -> None:
            read, write = self.rfile.read, self.wfile.write
            write(_GREETING)
            while (request := read(1)) in (_GET, _PUT, _REMOVE):
                key = read(int.from_bytes(read(1))).hex()
                name = f"{key[:2]}/{key[2:]}"  # ccache's own layout
                if request == _GET and (value := cache.attempt(name, None)):
                    write(_DONE + struct.pack("=Q", len(value)) + value)
                    continue
                if request == _PUT:
                    _, size = struct.unpack("=BQ", read(9))
                    if size > _MOST_BYTES:
                        return
                    value = read(size)
                    if not cache.read_only:
                        cache.attempt(name, value)
                write(_NOT_DONE)

    return Handler


@contextmanager
def serve(space: Workspace, log: Log) -> Iterator[None]:
    """Offer this machine's shared cache, if it has one, to the build's compiles."""
    if not (location := os.environ.get("EXTMATRIX_SHARED_CACHE", "").strip()):
        yield
        return
    said = bytearray()  # an older ccache would end the compile on seeing the socket's address
    space.run([str(space.tools.ccache), "--version"], log, 60, write=said.extend)
    if b"crsh-storage" not in said:
        log.say("The shared compile cache needs ccache 4.13 or newer, so it is not used.")
        yield
        return
    switch = os.environ.get("EXTMATRIX_SHARED_CACHE_READ_ONLY", "").strip().lower()
    cache = SharedCache(location, read_only=switch not in ("", "0", "false", "no", "off"))
    folder = os.open(space.work, os.O_RDONLY)  # a socket's path has 107 bytes at most
    address = f"/proc/self/fd/{folder}/{SOCKET}"
    with socketserver.ThreadingUnixStreamServer(address, _handler(cache)) as server:
        server.daemon_threads = True
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        try:
            yield
        finally:
            server.shutdown()
            (space.work / SOCKET).unlink()
            os.close(folder)
    if cache.problem:
        log.say(f"The shared compile cache could not be used ({cache.problem}).")
