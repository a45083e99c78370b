"""What the pipeline may count on from every back end."""

import fcntl
import json
import os
import signal
import threading
from contextlib import ExitStack

import pytest

from extmatrix.environments.store import Store
from extmatrix.model.errors import CancelledError
from extmatrix.system import process
from extmatrix.system.process import Command, Outcome
from support import containers
from support.containers import provided, python

pytestmark = pytest.mark.real

# Its child leaves the session, and holds a lock for as long as it lives.
WITH_A_DAEMON = """
import fcntl, os, sys, time
lock = open("daemon.lock", "w")
fcntl.flock(lock, fcntl.LOCK_EX)
if os.fork() == 0:
    os.setsid()
    time.sleep(600)
print("started")
time.sleep(float(sys.argv[1]))
"""


class Seam:
    def __init__(self, backend, environment, work):
        self.backend, self.environment, self.work = backend, environment, work
        self.tools = environment.tools

    def python(self, code, *arguments, **options):
        return python(self.environment, self.work, code, *arguments, **options)

    def assert_nothing_runs(self):
        with (self.work / "daemon.lock").open() as lock:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        assert self.backend != "docker" or not containers.left_behind()


@pytest.fixture(scope="module", params=["local", "docker", "host"])
def seam(request):
    backend = request.param
    with ExitStack() as stack, pytest.MonkeyPatch.context() as patch:
        work = stack.enter_context(Store.default().scratch())
        patch.setenv("CALLERS_TOKEN", "s3cret")
        if backend == "host":
            local = stack.enter_context(provided(containers.request("local", work)))
            patch.setenv("EXTMATRIX_PYTHON", local.tools.python)
        yield Seam(backend, stack.enter_context(provided(containers.request(backend, work))), work)


def test_the_command_sees_its_own_variables_and_no_others(seam):
    env = {"LC_ALL": "C.UTF-8", "EMPTY": "", "ODD": "a b\n'$(c)' = \"é\""}
    _, output = seam.python("import json, os; print(json.dumps(dict(os.environ)))", env=env)
    assert json.loads(output) == env
    assert "s3cret" not in repr(seam.tools)


def test_arguments_stay_text(seam):
    arguments = ["", "a b", "$HOME", "x=1", "--", "*", "é\n;"]
    _, output = seam.python("import json, sys; print(json.dumps(sys.argv[1:]))", *arguments)
    assert json.loads(output) == arguments


@pytest.mark.parametrize(
    ("code", "status"),
    [
        ("pass", 0),
        ("os._exit(137)", 137),
        ("os.kill(os.getpid(), 11)", -signal.SIGSEGV),
        ("os.kill(os.getpid(), 9)", -signal.SIGKILL),
    ],
)
def test_an_exit_status_is_told_from_a_signal(seam, code, status):
    assert seam.python(f"import os; {code}")[0] == Outcome(status)


def test_a_missing_program_is_status_127(seam):
    output = bytearray()
    outcome = seam.environment.run(Command(["no-such-program"], seam.work), output.extend)
    assert outcome == Outcome(127)
    assert b"no-such-program" in output


def test_both_streams_arrive_whole_and_in_order(seam):
    code = "import os\nfor n in range(4000): os.write(1 + n % 2, b'%999d\\n' % n)"
    assert seam.python(code)[1].split() == [str(n) for n in range(4000)]


def test_output_arrives_while_the_command_runs(seam):
    code = "import os, time\nprint('waiting')\nwhile not os.path.exists('heard'): time.sleep(.02)"
    assert seam.python(code, write=lambda data: (seam.work / "heard").touch())[0].ok


def test_input_is_empty(seam):
    assert seam.python("import sys; print(repr(sys.stdin.read()))")[1] == "''\n"


def test_no_child_outlives_a_command(seam):
    assert seam.python(WITH_A_DAEMON, "0") == (Outcome(0), "started\n")
    seam.assert_nothing_runs()


def test_the_deadline_ends_everything_but_spares_time_in_the_queue(seam):
    output = bytearray()
    argv = [seam.tools.python, "-S", "-u", "-c", WITH_A_DAEMON, "600"]
    command = Command(argv, seam.work, {}, 0.3, queueing=lambda: not output)
    assert seam.environment.run(command, output.extend).timed_out
    assert output.startswith(b"started")
    seam.assert_nothing_runs()


def test_the_deadline_holds_against_endless_output(seam):
    outcome, _ = seam.python("while True: print('x' * 9999)", timeout=0.5, write=len)
    assert outcome.timed_out


def test_cancellation_ends_everything(seam):
    try:
        with pytest.raises(CancelledError):
            seam.python(WITH_A_DAEMON, "600", write=lambda data: process.cancelled.set())
    finally:
        process.cancelled.clear()
    seam.assert_nothing_runs()


def test_files_are_the_callers_at_the_same_paths(seam):
    compiles = Store.default().compiles
    compiles.mkdir(exist_ok=True)
    files = [seam.work / "made", compiles / f"contract-{os.getpid()}"]
    code = "import os, sys; print(os.getcwd()); [open(name, 'w') for name in sys.argv[1:]]"
    assert seam.python(code, *map(str, files))[1] == f"{seam.work}\n"
    for file in files:
        status = file.stat()
        file.unlink()
        assert (status.st_uid, status.st_gid) == (os.getuid(), os.getgid())
        assert status.st_mode & 0o777 == 0o644


def test_the_tools_are_the_locked_ones(seam):
    versions = containers.small_parts().versions()
    code = "import platform, os; print(platform.python_version()); os.system('ninja --version')"
    code += "; os.system('git --version')"
    lines = seam.python(code, env={"PATH": ":".join(seam.tools.path)})[1].splitlines()
    assert lines[0] == versions["runtime/python"]
    assert lines[1].startswith(versions["runtime/ninja"].rpartition(".")[0])
    assert lines[2].startswith("git version")


def test_commands_run_side_by_side(seam):
    meet = "import os, sys, time\nopen(sys.argv[1], 'w')\n"
    meet += "while not os.path.exists(sys.argv[2]): time.sleep(.02)"
    other = threading.Thread(target=seam.python, args=(meet, "left", "right"))
    other.start()
    assert seam.python(meet, "right", "left")[0].ok
    other.join()


def test_attach_uses_the_callers_streams_and_gives_a_shells_status(seam, capfd):
    script = 'echo "out $WORD $CALLERS_TOKEN"; echo err >&2; kill -TERM $$'
    status = seam.environment.attach(Command(["/bin/sh", "-c", script], seam.work, {"WORD": "w"}))
    assert (status, *capfd.readouterr()) == (128 + signal.SIGTERM, "out w \n", "err\n")
