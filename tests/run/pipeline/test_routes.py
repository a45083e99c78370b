"""Every kind of source and every build route, really built."""

import shutil
import subprocess

import pytest

from support import cells, index
from support.cells import CPU, CUDA, step, tiny, verdict, write

pytestmark = pytest.mark.real

MODULE = (cells.FIXTURES / "tiny/module.cpp").read_text()
TEST = "import tiny\ndef test_answer():\n    assert tiny.answer() == 42\n"
HELPER = "from setuptools import setup\nsetup(name='helper', version='1', py_modules=['helper'])\n"
SCIKIT = {
    "setup.py": None,
    "pyproject.toml": """
[build-system]
requires = ["scikit-build-core"]
build-backend = "scikit_build_core.build"
[project]
name = "tiny"
version = "1"
dependencies = ["torch>=99", "six"]
""",
    "CMakeLists.txt": """
cmake_minimum_required(VERSION 3.25)
project(tiny CXX)
find_package(Python COMPONENTS Interpreter Development.Module REQUIRED)
Python_add_library(_C MODULE module.cpp WITH_SOABI)
install(TARGETS _C DESTINATION tiny)
""",
    "tests/test_requirement.py": "def test_six():\n    import six\n    assert six.PY3\n",
}
JIT = {
    "module.cpp": MODULE,
    "answer.h": "#define ANSWER 42\n",
    "tiny.py": "import pathlib\nfrom torch.utils.cpp_extension import load\n"
    "answer = load('_C', [str(pathlib.Path(__file__).with_name('module.cpp'))]).answer\n",
    "tests/test_tiny.py": TEST + "def test_not_compiled_again():\n    import glob, os\n"
    "    assert not glob.glob(os.environ['TORCH_EXTENSIONS_DIR'] + '/*/*.o')\n",
}
LIBTORCH = {
    "CMakeLists.txt": """
cmake_minimum_required(VERSION 3.25)
project(program CXX CUDA)
find_package(Torch REQUIRED)
add_executable(program main.cpp kernel.cu)
target_link_libraries(program ${TORCH_LIBRARIES})
""",
    "main.cpp": "namespace at { int get_num_threads(); }\n"
    "int main() { return at::get_num_threads() < 1; }\n",
    "kernel.cu": "__global__ void nothing() {}\n",
}
OLD_CMAKE = {
    "CMakeLists.txt": "cmake_minimum_required(VERSION 3.0)\nproject(p CXX)\n"
    "add_executable(p p.cpp)\n",
    "p.cpp": "int main() {}\n",
}


def git(folder, *arguments):
    who = ["-c", "user.name=t", "-c", "user.email=t@example.invalid"]
    command = ["git", *who, "-c", "protocol.file.allow=always", *arguments]
    subprocess.run(command, cwd=folder, check=True, capture_output=True)


def commit(folder):
    git(folder, "init", "-q")
    git(folder, "add", "-A")
    git(folder, "commit", "-qm", "state")


@pytest.fixture(scope="module")
def done(tmp_path_factory):
    folder = tmp_path_factory.mktemp("routes")
    write(folder / "header", {"answer.h": "#define ANSWER 42\n"})
    commit(folder / "header")
    repository = tiny(folder / "repository", {"answer.h": '#include "sub/answer.h"\n'})
    git(repository, "init", "-q")
    git(repository, "submodule", "add", str(folder / "header"), "sub")
    commit(repository)
    git(repository, "tag", "-a", "v1", "-m", "v1")
    write(repository, {"answer.h": "#error the tag is what was asked for\n"})
    commit(repository)
    write(folder / "helper", {"setup.py": HELPER, "helper.py": "VALUE = 7\n"})
    commit(folder / "helper")
    uses_helper = "import helper\ndef test_helper():\n    assert helper.VALUE == 7\n"
    tiny(folder / "release", {"tests/test_helper.py": uses_helper})
    tiny(folder / "scikit", SCIKIT)
    write(folder / "jit", JIT)
    write(folder / "libtorch", LIBTORCH)
    write(folder / "old_cmake", OLD_CMAKE)
    extensions = {
        "old_cmake": {},
        "git": {"git": f"file://{repository}", "ref": "v1"},
        "release": {"release": True, "requires": [f"helper @ git+file://{folder}/helper"]},
        "scikit": {},
        "jit": {"import": "tiny"},
        "libtorch": {},
    }
    rows = [{"extension": name, **(CUDA if name == "libtorch" else CPU)} for name in extensions]
    cells.project(folder, extensions, rows)
    result = cells.run(folder, env={"CUDA_VISIBLE_DEVICES": ""})
    result.folder = folder
    return result


@pytest.mark.parametrize("name", ["git", "release", "scikit", "jit", "old_cmake"])
def test_it_passes(done, name):
    assert verdict(done.by_extension[name]) == ("passed", None)


def test_a_cmake_program_is_built_for_the_arch_list_and_run(done):
    cell = done.by_extension["libtorch"]
    assert verdict(cell) == ("built", "no-gpu")
    assert cell["audit"]["cubins"] == ["9.0"]
    assert [(case["name"], case["outcome"]) for case in cell["tests"]] == [("program", "passed")]


def test_a_projects_requirement_never_replaces_torch(done):
    assert done.by_extension["scikit"]["observed"]["torch"].startswith("2.11.")


def test_a_git_requirement_is_pinned_and_travels_in_the_bundle(done):
    bundle = done.folder / "out" / done.by_extension["release"]["bundle"]
    assert [path.name for path in bundle.glob("requirements/*/*")] == ["helper-1-py3-none-any.whl"]
    lock = (done.folder / "matrix.lock").read_text()
    assert lock.count('"commit"') == 2
    assert "://" not in lock


def test_a_ready_wheel_and_an_sdist_by_source(done, tmp_path):
    wheel = done.folder / "out" / done.by_extension["git"]["wheel"]
    shutil.copy(wheel, tmp_path)
    write(tmp_path, {"checks/test_tiny.py": TEST})
    extensions = {"ready": {"wheel": wheel.name, "test": "checks"}, "swapped": {"path": "checks"}}
    cells.project(tmp_path, extensions, CPU)
    lock = (tmp_path / "matrix.lock").read_text()
    with index.serving() as served:
        served.add(index.sdist(tiny(tmp_path / "published"), "tiny_published", "1.0"))
        env = {"UV_EXTRA_INDEX_URL": f"{served.url}/simple"}
        source = "swapped=tiny-published==1.0"
        results = cells.run(tmp_path, "--source", source, env=env, expect=0).by_extension
    assert [verdict(cell) for cell in results.values()] == [("passed", None)] * 2
    assert step(results["ready"], "build")["status"] == "skipped"
    assert (tmp_path / "matrix.lock").read_text() == lock


@pytest.mark.slow
def test_an_ordinary_build_breaks_on_another_torch(tmp_path):
    uses_torch = "#include <ATen/ops/ones.h>\n#define ANSWER at::ones({42}).sum().item<long>()\n"
    setup = (cells.FIXTURES / "tiny/setup.py").read_text().replace("extension.libraries =", "_ =")
    package = "import torch\nfrom ._C import answer\n"
    tiny(
        tmp_path / "tiny", {"answer.h": uses_torch, "setup.py": setup, "tiny/__init__.py": package}
    )
    cells.project(tmp_path, {"tiny": {}}, {**CPU, "build_torch": "2.16", "torch": ["2.16", "2.6"]})
    same, other = cells.run(tmp_path, expect=1).cells
    assert verdict(same) == ("passed", None)
    assert verdict(other) == ("failed", "torch-abi-mismatch")
    assert same["wheel"] == other["wheel"]
