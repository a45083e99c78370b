"""Surveys in a real cell."""

import socket

import pytest

from extmatrix.environments.backends import Settings
from extmatrix.matrix.config import load_matrix
from extmatrix.matrix.plan import Selection, select
from extmatrix.run.coordinator.probing import probing
from extmatrix.run.survey import Change
from support import cells
from support.cells import CUDA, tiny

pytestmark = pytest.mark.real

SETUP = """\
import os, pathlib, subprocess, tempfile, urllib.request
from setuptools import Extension, setup
def flag(name):
    return os.environ.get(name, "off").lower() in ("on", "yes")
if os.getenv("TINY_MIRROR"):
    urllib.request.urlopen(os.environ["TINY_MIRROR"])
pathlib.Path("../above.txt").exists()
if flag("TINY_KERNELS"):
    subprocess.check_call(["nvcc", "-c", "kernel.cu", "-o", "kernel.o", "-arch=sm_80"])
with tempfile.NamedTemporaryFile("w", suffix=".c") as test:
    print("#include <absent.h>", file=test, flush=True)
    assert subprocess.call(["cc", "-c", test.name, "-o", os.devnull]), "a test is really compiled"
module = Extension("tiny._C", ["module.cpp"], extra_compile_args=["-DOWN"])
setup(name="tiny", version="1", packages=["tiny"], ext_modules=[module], python_requires=">=3.9")
"""
CMAKE = """\
cmake_minimum_required(VERSION 3.18)
project(demo CXX CUDA)
add_library(kernels STATIC kernel.cu)
add_executable(demo module.cpp)
target_link_libraries(demo kernels)
"""


def surveys(folder, files):
    tiny(folder / "tiny", {"module.cpp": "#error never compiled\n", **files})
    file = cells.project(folder, {"tiny": {}}, CUDA)
    (planned,) = select(load_matrix(file), Selection()).cells
    return probing(file, planned.cell, Settings(), print)


@pytest.fixture(scope="module")
def survey(tmp_path_factory):
    with surveys(tmp_path_factory.mktemp("survey"), {"setup.py": SETUP}) as survey:
        yield survey


def test_it_sees_what_the_build_reads_and_would_compile(survey):
    seen = survey(Change())
    assert (seen.error, seen.has_device_code) == (None, False)
    (command,) = seen.compiles
    assert (command.source, command.argv[0], command.argv[-1]) == ("module.cpp", "cxx", "-DOWN")
    assert command.folder.endswith("/survey")
    assert seen.binaries == ("tiny/_C.cpython-312-x86_64-linux-gnu.so",)
    assert [each.name for each in seen.variables] == ["TINY_MIRROR", "TINY_KERNELS"]
    switch = seen.variables[1]
    assert (switch.where, switch.default) == ("setup.py:4", "off")
    assert set(switch.compared_with) == {"on", "yes"}
    assert seen.missing == {"../above.txt": "setup.py:7"}
    assert seen.setup.python_requires == ">=3.9"


def test_a_switch_brings_device_code(survey):
    seen = survey(Change({"TINY_KERNELS": "on"}))
    assert [each.source for each in seen.compiles if each.is_nvcc] == ["kernel.cu"]


def test_it_downloads_nothing(survey):
    with socket.create_server(("127.0.0.1", 0)) as server:
        seen = survey(Change({"TINY_MIRROR": f"http://127.0.0.1:{server.getsockname()[1]}"}))
        server.setblocking(False)
        with pytest.raises(BlockingIOError):
            server.accept()
    assert seen.error
    assert seen.downloads == {"127.0.0.1": "setup.py:6"}


@pytest.mark.slow
def test_cmake_tests_the_real_compilers_and_then_compiles_nothing(tmp_path):
    with surveys(tmp_path, {"setup.py": None, "CMakeLists.txt": CMAKE}) as survey:
        seen = survey(Change())
    assert (seen.error, seen.sources) == (None, {"kernel.cu", "module.cpp"})
