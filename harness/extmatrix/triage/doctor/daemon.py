"""The Docker daemon that the user's own settings name. No other is ever contacted."""

import os
import re
from pathlib import Path

from extmatrix.triage.doctor.facts import Docker

_DEFAULT_SOCKET = Path("/var/run/docker.sock")


def inspect_docker() -> Docker:
    try:
        import docker
    except ImportError:
        return Docker(problem="the Python package `docker` is not installed")
    address = os.environ.get("DOCKER_HOST")
    try:
        if address:
            client = docker.from_env(timeout=10)
        else:
            context = docker.ContextAPI.get_context(os.environ.get("DOCKER_CONTEXT"))
            if context is None or context.Name == "default":
                return _unnamed()
            address = str(context.Host)
            client = docker.DockerClient(address, tls=context.TLSConfig or False, timeout=10)
        try:
            info = client.info()
        finally:
            client.close()
        runtimes = tuple(info.get("Runtimes") or ())
        return Docker(
            address=_plain(address), version=str(info["ServerVersion"]), runtimes=runtimes
        )
    except Exception as error:  # the SDK passes on whatever its transports raise
        return Docker(address=address and _plain(address), problem=_plain(str(error))[:300])


def _unnamed() -> Docker:
    if not _DEFAULT_SOCKET.exists():
        return Docker(problem="no daemon is set up")
    allowed = os.access(_DEFAULT_SOCKET, os.R_OK | os.W_OK)
    return Docker(problem=None if allowed else f"this user may not open {_DEFAULT_SOCKET}")


def _plain(text: str) -> str:
    """People paste this output into bug reports."""
    return re.sub(r"://[^/@\s]*@", "://", text)
