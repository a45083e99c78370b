"""Tests and compilers that end badly. None may pass, stop another cell or leave a process."""

import shutil
import subprocess

import pytest

from support import COMMAND, cells, require
from support.cells import CPU, step, tiny, verdict
from support.processes import running_with

pytestmark = pytest.mark.real

BODIES = {
    "hangs": "time.sleep(3600)",
    "segfaults": "ctypes.string_at(0)",
    "exits": "os._exit(0)",
    "forks": "subprocess.Popen(['sleep', '3600'], start_new_session=True)",
    "floods": "[os.write(1, (b'x' * 1023 + b'\\n') * 1024) for _ in range(2048)]",
    "fills_disk": "open('/dev/full', 'wb', buffering=0).write(b'x')",
}
TESTS = """
import ctypes, os, subprocess, time
def test_before():
    assert True
def test_it():
    {}
"""
# g++ runs its passes under this, which kills the compiler proper as the kernel would.
KILLER = '#!/bin/sh\n[ "$MAX_JOBS" = "$SURVIVES_WITH" ] && exec "$@"\nkill -KILL $$\n'
KILLED = '["-wrapper", "/bin/sh," + __import__("os").path.abspath("killer.sh")]'


@pytest.fixture(scope="module")
def done(tmp_path_factory):
    folder = tmp_path_factory.mktemp("bad")
    settings = {name: {"env": {"MARK": str(folder)}} for name in BODIES}
    for name, body in BODIES.items():
        tiny(folder / name, {"tests/test_tiny.py": TESTS.format(body)})
    for name, jobs in (("oom_once", "1"), ("oom_always", "0")):
        tiny(folder / name, {"killer.sh": KILLER}, CXX=KILLED)
        settings[name] = {"env": {"SURVIVES_WITH": jobs}}
    cells.project(folder, settings, CPU)
    result = cells.run(
        folder, "--jobs", "2", "--no-cache", *(f"-k{n}-*" for n in settings if n != "hangs")
    )
    result.folder = folder
    return result


@pytest.mark.parametrize(
    ("name", "expected"),
    {
        "segfaults": ("failed", "crashed"),
        "exits": ("failed", "crashed"),
        "forks": ("passed", None),
        "floods": ("passed", None),
        "fills_disk": ("error", "disk-full"),
        "oom_once": ("passed", None),
        "oom_always": ("error", "out-of-memory"),
    }.items(),
)
def test_verdict(done, name, expected):
    assert verdict(done.by_extension[name]) == expected


def test_a_failure_outranks_a_machine_fault_and_nothing_is_left_running(done):
    assert done.returncode == 1
    assert running_with(f"MARK={done.folder}") == []


@pytest.mark.parametrize("name", ["segfaults", "exits"])
def test_the_test_that_died_is_named_and_the_others_are_kept(done, name):
    outcomes = [
        (c["name"].partition("::")[2], c["outcome"]) for c in done.by_extension[name]["tests"]
    ]
    assert outcomes == [("test_before", "passed"), ("test_it", "error")]


def test_gigabytes_of_output_leave_a_small_log_with_its_end(done):
    log = (done.folder / "out" / step(done.by_extension["floods"], "test")["log"]).read_text()
    assert len(log) < 5 << 20
    assert "2 passed" in log[-200:]


def test_a_build_repeated_for_memory_says_so(done):
    assert "one file at a time" in done.by_extension["oom_once"]["findings"][0]["message"]


def test_a_hang_meets_its_deadline(done, tmp_path):
    # From a ready wheel, so that the short deadline has no build to catch.
    wheel = shutil.copy(done.folder / "out" / done.by_extension["forks"]["wheel"], tmp_path)
    cells.write(tmp_path, {"test_hang.py": TESTS.format(BODIES["hangs"])})
    settings = {
        "wheel": wheel,
        "test": "test_hang.py",
        "timeout": 25,
        "env": {"MARK": str(tmp_path)},
    }
    cells.project(tmp_path, {"hangs": settings}, CPU)
    (cell,) = cells.run(tmp_path, expect=1).cells
    assert verdict(cell) == ("failed", "timeout")
    assert "test_hang.py::test_it" in cell["findings"][0]["message"]
    assert running_with(f"MARK={tmp_path}") == []


def test_a_disk_that_fills_during_a_build_is_an_error(tmp_path):
    unshare = ["unshare", "--map-root-user", "--mount"]
    require(subprocess.run([*unshare, "true"]).returncode == 0, "user namespaces")
    tiny(tmp_path / "tiny", {"answer.h": "char big[8 << 20] = {1};\n#define ANSWER 42\n"})
    cells.project(tmp_path, {"tiny": {}}, CPU)
    script = 'mount -t tmpfs -o size=4m none "$0" && exec "$@"'  # seen by this run alone
    work = cells.Store.default().work
    argv = [*unshare, "sh", "-c", script, work, *COMMAND, "run", "--no-cache"]
    ran = subprocess.run(argv, cwd=tmp_path, capture_output=True, text=True)
    assert ran.returncode == 3, ran.stdout + ran.stderr
    assert "error at build" in ran.stdout and "disk-full" in ran.stdout
