"""What an ordinary machine has: torch's cuDNN and NCCL, `conda` packages, pip and any sdist."""

import pytest

from support import cells, containers
from support.cells import CUDA, write

pytestmark = pytest.mark.real

VERSIONS = """
#include <cudnn.h>
#include <cupti.h>
#include <nccl.h>
#include <zlib.h>
#include <Eigen/Version>
extern "C" int linked() {
  int nccl = 0;
  ncclGetVersion(&nccl);
  return cudnnGetVersion() == CUDNN_VERSION && nccl == NCCL_VERSION_CODE && zlibCompileFlags();
}
"""
MODULE = """
#include <Python.h>
static PyModuleDef module = {PyModuleDef_HEAD_INIT, "demo_c"};
PyMODINIT_FUNC PyInit_demo_c() { return PyModule_Create(&module); }
"""
SETUP = """
import os, subprocess
from setuptools import Extension, setup

subprocess.check_call(["pip", "--version"])
demo = Extension("demo_c", ["demo.cpp"], [os.environ["TOOLKIT"] + "/include"], libraries=LIBRARIES)
setup(name="demo", version="0.1", install_requires=["hydra-core>=1.1,<1.4"], ext_modules=[demo])
""".replace("LIBRARIES", '["cudnn", "nccl", "z"]')
JIT = """
import os
from torch.utils.cpp_extension import load

source = os.path.join(os.path.dirname(__file__), "demo.cpp")
demo_c = load("demo_c", [source], extra_ldflags=["-lcudnn", "-lnccl", "-lz"], with_cuda=True)
"""
CMAKE = """
cmake_minimum_required(VERSION 3.20)
project(demo CXX)
find_package(ZLIB REQUIRED)
find_package(Eigen3 REQUIRED)
find_library(CUDNN cudnn REQUIRED)
add_executable(demo demo.cpp)
target_include_directories(demo PRIVATE $ENV{TOOLKIT}/include)
target_link_libraries(demo ZLIB::ZLIB Eigen3::Eigen ${CUDNN} nccl)
"""
TEST = """
import ctypes

def test_linked():
    from MODULE import __file__ as file
    assert ctypes.CDLL(file).linked()
"""
SDIST_TEST = """
def test_the_requirement_that_has_only_an_sdist():
    import antlr4, hydra
    assert hydra.__version__ >= "1.3"
"""
PROJECTS = {
    "wheel": {
        "setup.py": SETUP,
        "demo.cpp": VERSIONS + MODULE,
        "tests/test_demo.py": TEST.replace("MODULE", "demo_c") + SDIST_TEST,
    },
    "jit": {
        "demo.py": JIT,
        "demo.cpp": VERSIONS + MODULE,
        "tests/test_demo.py": TEST.replace(
            "from MODULE import __file__ as file", "import demo; file = demo.demo_c.__file__"
        ),
    },
    "cmake": {"CMakeLists.txt": CMAKE, "demo.cpp": VERSIONS + "int main() { return !linked(); }"},
}
slow = pytest.mark.slow


@pytest.mark.parametrize(
    ("route", "backend"),
    [
        ("wheel", "local"),
        pytest.param("jit", "local", marks=slow),
        pytest.param("cmake", "local", marks=slow),
        pytest.param("wheel", "docker", marks=slow),
    ],
)
def test_a_project_builds_and_its_bundle_is_tested(tmp_path, route, backend):
    write(tmp_path / "demo", PROJECTS[route])
    settings = {
        "kernels": False,
        "conda": ["zlib", "eigen"],
        "env": {"TOOLKIT": "${{ cuda_home }}"},
    }
    cells.project(tmp_path, {"demo": settings}, CUDA)
    if backend == "docker":
        containers.base_image()
    options = ("--backend", backend)
    cells.run(tmp_path, *options, command="build", out="built", expect=0)
    (cell,) = cells.run(tmp_path, "built", *options, command="test", expect=0).cells
    assert {case["outcome"] for case in cell["tests"]} == {"passed"}
    assert [f for f in cell["findings"] if f["severity"] != "info" and f["cause"] != "no-gpu"] == []
