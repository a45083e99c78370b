import signal
import subprocess
import sys
import threading

import pytest

from extmatrix.model.errors import CancelledError
from extmatrix.system import logs, process
from extmatrix.system.logs import Log, scrub
from extmatrix.system.process import Command, capture
from support.processes import running_with


def shell(script, folder, **more):
    return Command(
        ["sh", "-c", script], folder, {"PATH": "/usr/bin:/bin", "MARK": str(folder)}, **more
    )


def test_status_and_output(tmp_path):
    outcome, output = capture(shell("echo out; echo err >&2; exit 3", tmp_path))
    assert (outcome.returncode, output) == (3, "out\nerr\n")
    assert capture(shell("kill -SEGV $$", tmp_path))[0].returncode == -signal.SIGSEGV


def test_the_command_has_only_its_own_variables_and_path(tmp_path, monkeypatch):
    monkeypatch.setenv("TOKEN", "ours")
    (tmp_path / "show").symlink_to("/usr/bin/env")
    _, output = capture(Command(["show"], tmp_path, {"PATH": str(tmp_path), "A": "b=c"}))
    assert output.split() == [f"PATH={tmp_path}", "A=b=c"]


def test_our_python_may_need_its_own_library_path(tmp_path, monkeypatch):
    """As one that was built elsewhere and unpacked does."""
    (tmp_path / "main.c").write_text(
        f'#include <unistd.h>\nint main(int n, char **v) {{ execv(*v = "{sys.executable}", v); }}'
    )
    link = "gcc -shared -xc /dev/null -o libown.so && gcc main.c -Wl,--no-as-needed -L. -lown"
    subprocess.run(link, shell=True, cwd=tmp_path, check=True)
    monkeypatch.setattr(sys, "executable", str(tmp_path / "a.out"))
    monkeypatch.setenv("LD_LIBRARY_PATH", str(tmp_path), prepend=":")
    assert capture(shell('echo "[$LD_LIBRARY_PATH]"', tmp_path))[1] == "[]\n"


def test_a_failure_is_seen_even_where_sigchld_is_ignored(tmp_path):
    before = signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    try:
        assert capture(shell("exit 3", tmp_path))[0].returncode == 3
    finally:
        signal.signal(signal.SIGCHLD, before)


@pytest.mark.parametrize(("ending", "timed_out"), [("true", False), ("sleep 600", True)])
def test_a_daemon_does_not_outlive_its_command(tmp_path, ending, timed_out):
    script = f"(setsid sh -c 'sleep 600 & sleep 600' &); {ending}"
    outcome, _ = capture(shell(script, tmp_path, timeout=1 if timed_out else 600))
    assert outcome.timed_out == timed_out
    assert running_with(str(tmp_path)) == []


def test_time_in_the_compile_queue_is_not_held_against_a_command(tmp_path):
    assert capture(shell("sleep 0.8", tmp_path, timeout=0.1, queueing=lambda: True))[0].ok


def test_cancelling_ends_the_command(tmp_path, monkeypatch):
    monkeypatch.setattr(process, "cancelled", threading.Event())
    with pytest.raises(CancelledError):
        process.run(shell("echo up; sleep 600", tmp_path), lambda _: process.cancelled.set())
    assert running_with(str(tmp_path)) == []


def test_a_capped_log_keeps_the_start_the_first_error_and_the_end(tmp_path):
    noise = b"all is well\n" * 100_000
    with Log(tmp_path / "log") as log:
        for chunk in [b"start\n", *[noise] * 5, b"a.cu:1: error: first\n", *[noise] * 20, b"end"]:
            log.write(chunk)
    text = (tmp_path / "log").read_text()
    assert text.startswith("start\n") and text.endswith("end")
    assert "a.cu:1: error: first\n" in text
    assert len(text) < logs.HEAD_BYTES + logs.ERROR_BYTES + 2 * logs.TAIL_BYTES + 200


def test_a_path_or_token_split_between_writes_is_still_scrubbed(tmp_path):
    with Log(tmp_path / "log", {"/home/me/store": "$STORE"}) as log:
        for byte in b"/home/me/store/x https://me:p@ss@example.org/simple\n":
            log.write(bytes([byte]))
    assert (tmp_path / "log").read_text() == "$STORE/x https://****@example.org/simple\n"


@pytest.mark.parametrize(
    "url",
    [
        "https://TOKEN@example.org/x",
        "https://example.org/t/TOKEN/conda-forge",
        "https://example.org/x?a=1&access_token=TOKEN",
    ],
)
def test_credentials_in_urls_are_hidden(url):
    assert scrub(f"see {url} now") == f"see {url.replace('TOKEN', '****')} now"
