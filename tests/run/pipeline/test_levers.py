"""Idle slots and the shared cache save time, and change no byte."""

import http.server
import json
import os
import subprocess
import threading
import uuid
from pathlib import Path

import pytest

from extmatrix.environments.store import Store
from extmatrix.system.files import sha256_file
from support import COMMAND, cells, require
from support.cells import CPU, CUDA, tiny

pytestmark = pytest.mark.real

SERIAL = """
from glob import glob
from setuptools import Extension, setup
module = Extension("tiny._C", sorted(glob("*.cpp")))
setup(name="tiny", version="1", packages=["tiny"], ext_modules=[module])
"""
# It keeps the compiler busy for a few seconds.
SLOW = """
constexpr unsigned spin(unsigned x) {
  for (int i = 0; i < 700; i++) for (int j = 0; j < 1000; j++) x = x * 31 + j;
  return x;
}
static_assert(spin(1) + 1);
"""
REWRITE = """
import json, os, time
from setuptools.command.build_ext import build_ext

def is_compiled_ahead():
    return len(glob("../queue/running-*")) and glob("../tmp/ahead-2.o.read")

class Rewriting(build_ext):
    def build_extensions(self):
        real = self.compiler._compile
        def compile(target, source, *rest):
            if source == "module.cpp":
                waits = json.load(open("../launch.json"))["ahead"]
                while waits and "EXTMATRIX_SURVEY" not in os.environ and not is_compiled_ahead():
                    time.sleep(0.02)
                open("value.h", "w").write("#define VALUE 2")
            real(target, source, *rest)
        self.compiler._compile = compile
        super().build_extensions()

commands = {"build_ext": Rewriting}
"""
PASSWORD = "s3cret-word"


@pytest.fixture
def runner(tmp_path):
    """Gives the variables of a new machine: its tools are installed, and nothing is compiled."""

    def new():
        store, usual = tmp_path / f"store-{uuid.uuid4().int}", Store.default()
        store.mkdir()
        for name in ("entries", "downloads", "locks"):
            (store / name).symlink_to(usual.root / name)
        return {"EXTMATRIX_CACHE": store}

    return new


def build(folder, *arguments, env=None):
    (cell,) = cells.run(folder, *arguments, command="build", expect=0, env=env).cells
    compiles = [span for span in cell["timeline"] if span["source"]]
    return sha256_file(folder / "out" / cell["wheel"]), compiles, cell


def most_at_once(spans):
    times = [(span["started"], span["started"] + span["seconds"] - 0.1) for span in spans]
    return max(sum(start <= at < end for start, end in times) for at, _ in times)


def test_idle_slots_become_nvcc_threads(tmp_path, runner):
    tiny(tmp_path / "tiny", NVCC=["--threads", "64"])
    cells.project(tmp_path, {"tiny": {}}, {**CUDA, "arch": "8.0;8.9;9.0+PTX"})
    wheels = set()
    for options, threads in (["-j", 16], 3), (["-j", 2], None), (["-j", 1, "--no-cache"], 1):
        wheel, compiles, _ = build(tmp_path, *options, env=runner())
        (used,) = (span["threads"] for span in compiles if span["name"] == "nvcc")
        assert used == threads if threads else used <= 2
        wheels.add(wheel)
    assert len(wheels) == 1


def test_a_serial_builds_files_compile_side_by_side(tmp_path, runner):
    parts = {f"part{n}.cpp": f"{SLOW}int part{n}() {{ return {n}; }}\n" for n in range(4)}
    tiny(tmp_path / "tiny", {"setup.py": SERIAL, **parts})
    cells.project(tmp_path, {"tiny": {}}, CPU)

    ahead, compiles, _ = build(tmp_path, "-j", 4, env=runner())
    assert sorted(span["source"] for span in compiles) == ["module.cpp", *parts]
    assert most_at_once(compiles) > 1
    serial, compiles, _ = build(tmp_path, "--no-cache")
    assert (serial, most_at_once(compiles)) == (ahead, 1)


def test_a_build_with_no_files_to_come_is_not_surveyed(tmp_path, runner):
    counting = f"open({str(tmp_path / 'runs')!r}, 'a').write('.')\n{SERIAL}"
    module = tiny(tmp_path / "tiny", {"setup.py": counting}) / "module.cpp"
    module.write_text(module.read_text() + SLOW)
    cells.project(tmp_path, {"tiny": {}}, CPU)
    build(tmp_path, "--no-cache")  # locking runs the script too
    runs = []
    for options in ["--no-cache"], ["-j", 4]:
        (tmp_path / "runs").write_text("")
        build(tmp_path, *options, env=runner())
        runs.append((tmp_path / "runs").read_text())
    assert runs[0] and runs[0] == runs[1]


def test_a_header_written_during_a_compile_ahead_discards_it(tmp_path, runner):
    # The build rewrites value.h after its first file, while the last one is compiled ahead.
    rewriting = SERIAL.replace("setup(name", REWRITE + "setup(cmdclass=commands, name")
    last = f'{SLOW}#include "value.h"\nint last() {{ return VALUE; }}\n'
    files = {"setup.py": rewriting, "a.cpp": SLOW, "z.cpp": last, "value.h": "#define VALUE 1\n"}
    tiny(tmp_path / "tiny", files)
    cells.project(tmp_path, {"tiny": {}}, CPU)
    wheel, compiles, _ = build(tmp_path, "-j", 4, env=runner())
    assert [span["source"] for span in compiles].count("z.cpp") == 1
    assert wheel == build(tmp_path, "--no-cache")[0]


@pytest.fixture
def memory_cap():
    """Gives the start of a command line that runs the rest in a new cgroup of that many bytes."""
    own = dict(line.split(":", 2)[1:] for line in Path("/proc/self/cgroup").read_text().split())
    is_v1 = "memory" in own
    parent = Path(f"/sys/fs/cgroup/memory{own['memory']}" if is_v1 else "/sys/fs/cgroup")
    require(os.access(parent, os.W_OK), "the right to make a cgroup")
    (group := parent / f"extmatrix-test-{os.getpid()}").mkdir()

    def capped(size):
        (group / ("memory.limit_in_bytes" if is_v1 else "memory.max")).write_text(str(size))
        return ["sh", "-c", f'echo $$ > {group}/cgroup.procs && exec "$@"', "sh"]

    yield capped
    group.rmdir()


@pytest.mark.slow
def test_sixteen_slots_keep_to_a_memory_cap_that_fits_two_compiles(tmp_path, runner, memory_cap):
    large = "#include <torch/csrc/utils/pybind.h>\n"
    parts = {f"part{n}.cpp": f"{large}int part{n}() {{ return {n}; }}\n" for n in range(4)}
    setup = tiny(tmp_path / "tiny", parts) / "setup.py"
    setup.write_text(setup.read_text().replace('["module.cpp"]', str(["module.cpp", *parts])))
    cells.project(tmp_path, {"tiny": {}}, CPU)
    env = runner()
    wheel, _, cell = build(tmp_path, "--no-cache", env=env)  # shows what each compile takes
    prefix = memory_cap(int(cell["metrics"]["peak_memory_bytes"] * 3))
    argv = [*prefix, *COMMAND, "build", "-j", "16", "--no-cache", "--out", "capped"]
    subprocess.run(argv, cwd=tmp_path, env=os.environ | env, check=True)
    (cell,) = json.loads((tmp_path / "capped/run.json").read_text())["cells"]
    assert [finding["cause"] for finding in cell["findings"]] == ["not-tested"]
    spans = [span for span in cell["timeline"] if span["source"] in parts]
    assert most_at_once(spans) == 2
    assert sha256_file(tmp_path / "capped" / cell["wheel"]) == wheel


class Objects(http.server.BaseHTTPRequestHandler):
    def answer(self, status, body=b""):
        self.send_response(status)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def do_GET(self):
        if self.server.status != 200 or "Authorization" not in self.headers:
            return self.answer(max(self.server.status, 401))
        value = self.server.objects.get(self.path)
        return self.answer(200, value) if value else self.answer(404)

    def do_PUT(self):
        self.server.objects[self.path] = self.rfile.read(int(self.headers["Content-Length"]))
        self.answer(201)

    def log_message(self, *_):
        pass


@pytest.fixture
def server():
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Objects) as server:
        server.objects, server.status = {}, 200
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield server
        server.shutdown()


def test_a_new_machine_takes_objects_from_a_shared_folder(tmp_path, runner):
    tiny(tmp_path / "tiny")
    cells.project(tmp_path, {"tiny": {}}, CUDA)
    shared = {"EXTMATRIX_SHARED_CACHE": tmp_path / "shared"}
    first, compiles, _ = build(tmp_path, env=runner() | shared)
    assert len(compiles) == 2
    assert build(tmp_path, env=runner() | shared)[:2] == (first, [])


def test_a_shared_server_that_fails_costs_only_time(tmp_path, runner, server):
    setup = f"import os\nprint(dict(os.environ), open('../launch.json').read())\n{SERIAL}"
    tiny(tmp_path / "tiny", {"setup.py": setup})
    cells.project(tmp_path, {"tiny": {}}, CPU)
    shared = {"EXTMATRIX_SHARED_CACHE": f"http://me:{PASSWORD}@127.0.0.1:{server.server_port}/x"}

    def compiled(**more):
        wheel, compiles, cell = build(tmp_path, env=runner() | shared | more)
        files = (path for path in (tmp_path / "out").rglob("*") if path.is_file())
        assert not any(PASSWORD.encode() in path.read_bytes() for path in files)
        wheels.add(wheel)
        return len(compiles), (tmp_path / "out" / cells.step(cell, "build")["log"]).read_text()

    wheels = set()
    assert (compiled(EXTMATRIX_SHARED_CACHE_READ_ONLY=1)[0], server.objects) == (1, {})
    assert [compiled()[0], compiled()[0]] == [1, 0]
    server.objects = {name: value[:-40] + os.urandom(40) for name, value in server.objects.items()}
    assert compiled()[0] == 1
    server.status = 503
    count, log = compiled()
    assert count == 1 and "shared compile cache could not be used (HTTP status 503)" in log
    assert len(wheels) == 1
