"""What real projects do to a build. Each is caught, named, and given its fix."""

import pytest

from support import cells
from support.cells import CPU, CUDA, tiny, verdict

pytestmark = pytest.mark.real

SEES_GPU = "__import__('torch').cuda.is_available()"
CAPABILITY = "__import__('torch').cuda.get_device_capability()"
SWITCH = f"{SEES_GPU} or __import__('os').getenv('FORCE_CUDA') == '1'"
FALLBACK = "try:\n    from ._C import answer\nexcept ImportError:\n    answer = lambda: 42\n"
UNDEFINED = "int absent();\n#define ANSWER absent()\n"
OLD_ABI = "#define _GLIBCXX_USE_CXX11_ABI 0\n#include <c10/core/Device.h>\n"
OLD_ABI += '#define ANSWER c10::Device(std::string("cpu")).index()\n'
CXX20 = """
#if __cplusplus < 202002L
#error C++20 or later compatible compiler is required to use ATen.
#endif
"""
PREBUILT = """
import glob, shutil, sys
from setuptools import Distribution, setup
shutil.copy(glob.glob(sys.base_prefix + "/lib/libz.so*")[0], "tiny/_C.so")
setup(name="tiny", version="1", packages=["tiny"], package_data={"tiny": ["*.so"]})
"""
FETCHES = """
import os, socket, urllib.request
from setuptools import Extension, setup
if os.getenv("TINY_FORCE_BUILD", "FALSE") != "TRUE":
    with socket.socket() as deaf:  # bound and not listening, so it refuses
        deaf.bind(("127.0.0.1", 0))
        urllib.request.urlopen("http://127.0.0.1:%d/tiny.whl" % deaf.getsockname()[1])
setup(name="tiny", version="1", ext_modules=[Extension("tiny._C", ["module.cpp"])])
"""
PURE = "from setuptools import setup\nsetup(name='tiny', version='1', packages=['tiny'])\n"
LOADS = "from torch.utils.cpp_extension import load\ndef get():\n    return load('_C', [])\n"
# Two libraries with no Python entry point that register one operator, and cannot share a process.
TWINS = """
from setuptools import Extension, setup
twins = [Extension(f"tiny.{name}", ["twin.cpp"]) for name in ("one", "two")]
setup(name="tiny", version="1", packages=["tiny"], ext_modules=twins)
"""
TWIN = """
#include <cstdlib>
static int once = getenv("TWIN") ? (abort(), 0) : setenv("TWIN", "1", 1);
"""

CASES = {
    "needs_gpu": (CUDA, {}, {"WITH_CUDA": SEES_GPU}),
    "refuses_without_gpu": (CUDA, {}, {"WITH_CUDA": f"{SEES_GPU} or int('CPUs are too slow')"}),
    "assumed_gpu": (
        {**CUDA, "arch": "8.6", "assume_gpu": True},
        {},
        {"WITH_CUDA": SEES_GPU, "NVCC": f'["-arch=sm_%d%d" % {CAPABILITY}]'},
    ),
    "needs_switch": (CUDA, {}, {"WITH_CUDA": SWITCH}),
    "second_switch": (
        {**CUDA, "env": {"FORCE_CUDA": "1"}},
        {},
        {"WITH_CUDA": f"({SWITCH}) and __import__('os').getenv('BUILD_LEGACY_CUDA') == 'on'"},
    ),
    "own_gencode": (CUDA, {}, {"NVCC": '["-gencode=arch=compute_80,code=sm_80"]'}),
    "own_choice": (
        {**CUDA, "arch": "project"},
        {},
        {"NVCC": '["-gencode=arch=compute_80,code=sm_80"]'},
    ),
    "arch_flag": ({**CUDA, "arch": "8.0"}, {}, {"NVCC": '["-Xcompiler=-DSEARCH_FOR_research"]'}),
    "own_compiler": (CUDA, {}, {"NVCC": '["-ccbin", "/usr/bin/gcc"]'}),
    "old_standard": (CPU, {"answer.h": CXX20}, {"CXX": '["-std=c++17"]'}),
    "prebuilt": (CPU, {"setup.py": PREBUILT}, {}),
    "fetches": (CPU, {"setup.py": FETCHES}, {}),
    "compiles_on_use": (CUDA, {"setup.py": PURE, "tiny/__init__.py": LOADS}, {}),
    "fallback": (CPU, {"tiny/__init__.py": FALLBACK, "answer.h": UNDEFINED}, {}),
    "twins": (CPU, {"setup.py": TWINS, "twin.cpp": TWIN, "tiny/__init__.py": FALLBACK}, {}),
    "old_abi": (CPU, {"module.cpp": OLD_ABI + "int use() { return ANSWER; }\n"}, {}),
    "short_sdist": ({**CPU, "release": True}, {"MANIFEST.in": None}, {}),
}


@pytest.fixture(scope="module")
def results(tmp_path_factory):
    folder = tmp_path_factory.mktemp("misbehaviour")
    for name, (_, files, edits) in CASES.items():
        tiny(folder / name, files, **edits)
    rows = [{"extension": name, **row} for name, (row, _, _) in CASES.items()]
    cells.project(folder, {name: {} for name in CASES}, rows)
    return cells.run(folder, expect=1, env={"CUDA_VISIBLE_DEVICES": ""}).by_extension


@pytest.mark.parametrize(
    ("name", "cause", "said"),
    [
        ("needs_gpu", "cpu-only-build", "only when it sees a GPU"),
        ("needs_gpu", "cpu-only-build", "assume_gpu: true"),
        ("refuses_without_gpu", "source-error", "assume_gpu: true"),
        ("needs_switch", "cpu-only-build", 'env: {FORCE_CUDA: "1"}'),
        ("second_switch", "cpu-only-build", 'env: {BUILD_LEGACY_CUDA: "on"}'),
        ("own_gencode", "arch-missing", "sets its own architectures"),
        ("own_compiler", "toolchain-clash", "/usr/bin/gcc, not gcc-13"),
        ("old_standard", "cxx-standard", "setup.py:"),
        ("prebuilt", "prebuilt-download", "none of the cell's compilers ran"),
        ("fetches", "prebuilt-download", 'env: {TINY_FORCE_BUILD: "TRUE"}'),
        ("compiles_on_use", "cpu-only-build", '`route: jit` and `import: "tiny:get"`'),
        ("fallback", "source-error", "absent()"),
        ("old_abi", "cxx11-abi-mismatch", "c10::Device::Device"),
        ("short_sdist", "sdist-incomplete", "include answer.h"),
    ],
)
def test_it_is_caught(results, name, cause, said):
    assert verdict(results[name]) == ("failed", cause)
    assert said in " ".join(str(value) for value in results[name]["findings"][0].values())


def test_a_flag_that_silences_the_arch_list_is_named(results):
    # nvcc's default includes PTX, which does run on the GPU that was asked for.
    (found,) = [f for f in results["arch_flag"]["findings"] if f["cause"] == "arch-missing"]
    assert found["severity"] == "warning"
    assert '-Xcompiler=-DSEARCH_FOR_research contains "arch"' in found["message"]


def test_an_assumed_gpu_gets_kernels_built_but_never_passed(results):
    assert verdict(results["assumed_gpu"]) == ("built", "no-gpu")
    assert results["assumed_gpu"]["audit"]["cubins"] == ["8.6"]


def test_a_project_may_choose_its_own_architectures(results):
    assert verdict(results["own_choice"]) == ("built", "no-gpu")
    assert results["own_choice"]["audit"]["cubins"] == ["8.0"]


def test_each_library_is_loaded_in_a_process_of_its_own(results):
    assert verdict(results["twins"]) == ("passed", None)
