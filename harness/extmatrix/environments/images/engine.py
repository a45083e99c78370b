"""Talking to the Docker engine, so that every failure has a message and a fix."""

import os
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from queue import Empty, SimpleQueue
from typing import Any

from extmatrix.model.errors import MachineError
from extmatrix.system.logs import scrub
from extmatrix.system.process import check_cancelled

Engine = Any  # the SDK's APIClient, which is imported only where it is used

CAUSE = "docker-unavailable"
PATIENCE = 300  # seconds for one answer; a busy engine takes minutes over a big layer
LONGEST_TRANSFER = 4 * 3600


def _unreachable(error: Exception) -> MachineError:
    where = scrub(os.environ.get("DOCKER_HOST") or "the socket of Docker's current context")
    if "Permission denied" in str(error):
        return MachineError(
            f"This user may not use the Docker engine at {where}.",
            "Add the user to the `docker` group and log in again, or use --backend local.",
            CAUSE,
        )
    return MachineError(
        f"No Docker engine answers at {where}.",
        "Start Docker, point DOCKER_HOST at its socket, or use --backend local, which needs none.",
        CAUSE,
    )


def refusal(what: str, reason: str) -> MachineError:
    message = scrub(f"Docker could not {what}: {reason}")
    if "no space left" in reason.lower():
        return MachineError(message, "Free some space: `docker image prune`.", "disk-full")
    if "bind source path does not exist" in reason:
        fix = "Use this machine's own engine, and an EXTMATRIX_CACHE that it sees at the same path."
        return MachineError(message, fix, CAUSE)
    return MachineError(message, "See the engine's own log.", CAUSE)


@contextmanager
def explained(what: str) -> Iterator[None]:
    from docker.errors import APIError, DockerException
    from requests import RequestException
    from urllib3.exceptions import HTTPError

    try:
        yield
    except APIError as error:
        raise refusal(what, str(error.explanation or error)) from error
    except (DockerException, RequestException, HTTPError, ConnectionError) as error:
        raise refusal(what, str(error)) from error


@contextmanager
def connect() -> Iterator[Engine]:
    try:
        import docker
    except ImportError as error:
        raise MachineError(
            "The Docker SDK is absent.", "Run `pip install docker`.", CAUSE
        ) from error
    try:
        engine = docker.from_env(timeout=30).api
    except docker.errors.DockerException as error:
        raise _unreachable(error) from error
    engine.timeout = PATIENCE
    with engine:
        yield engine


def follow(start: Callable[[Engine], Iterable[dict[str, Any]]]) -> Iterator[dict[str, Any]]:
    """The events of a build, pull or push. Leaving hangs up, on which the engine gives it up."""
    from docker.types import CancellableStream

    events: SimpleQueue[dict[str, Any] | Exception | None] = SimpleQueue()
    responses: list[Any] = []

    def read(engine: Engine) -> None:
        try:
            for event in start(engine):
                events.put(event)
            events.put(None)
        except Exception as error:
            events.put(error)

    with connect() as engine:
        engine.hooks["response"].append(lambda response, **_: responses.append(response))
        threading.Thread(target=read, args=[engine], daemon=True).start()
        end = time.monotonic() + LONGEST_TRANSFER
        try:
            while time.monotonic() < end:
                check_cancelled()
                with suppress(Empty):
                    event = events.get(timeout=0.2)
                    if isinstance(event, Exception):
                        raise event
                    if event is None:
                        return
                    yield event
            raise refusal("finish", f"it took over {LONGEST_TRANSFER // 3600} hours.")
        finally:
            for response in responses:
                with suppress(AttributeError, OSError):  # it has ended by itself
                    CancellableStream(iter(()), response).close()
