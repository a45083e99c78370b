import subprocess

import pytest

from extmatrix.environments.sources import Tree, read_project, stage_checks
from extmatrix.environments.sources.snapshot import snapshot
from extmatrix.model import Extension, Source
from extmatrix.model.errors import InputError
from support.cells import write

HERE = Source("path", "project")


def names(folder):
    return sorted(
        path.relative_to(folder).as_posix() for path in folder.rglob("*") if path.is_file()
    )


@pytest.mark.parametrize("in_git", [True, False])
def test_a_copy_has_the_edits_and_none_of_the_output(tmp_path, in_git):
    source = tmp_path / "source"
    write(source, {".gitignore": "*.log\n", "a.cu": "old", "gone.h": "", "lib/build/keep.h": ""})
    if in_git:
        subprocess.run("git init -q && git add -A", shell=True, cwd=source, check=True)
    output = ["x.log", "build/a.o", "pkg/_C.cpython-312-x86_64-linux-gnu.so", "env/pyvenv.cfg"]
    write(source, {"a.cu": "new", "gone.h": None, "new é.h": "", **dict.fromkeys(output, "")})
    write(source, {"results/1/run.json": '{"format": 1}', "results/1/index.html": ""})
    write(tmp_path, {"outside/shared.h": ""})
    (source / "linked").symlink_to(tmp_path / "outside")
    (source / "loop").symlink_to(tmp_path)
    snapshot(source, tmp_path / "copy")
    expected = [".gitignore", "a.cu", "lib/build/keep.h", "linked/shared.h", "new é.h"]
    assert names(tmp_path / "copy") == expected
    assert (tmp_path / "copy/a.cu").read_text() == "new"


@pytest.mark.parametrize(
    ("files", "route", "requirements"),
    [
        ({"ext.py": ""}, "jit", ()),
        ({"CMakeLists.txt": "", "pyproject.toml": "[tool.ruff]"}, "cmake", ("cmake",)),
        ({"CMakeLists.txt": "", "setup.py": "setup()"}, "wheel", ()),
        (
            {"setup.py": "a = ['einops']\na += ['Torch>=2']\nsetup(install_requires=a + ['Six'])"},
            "wheel",
            ("einops", "six"),
        ),
        (
            {"setup.py": "setup(install_requires=read())", "requirements.txt": "tqdm # bars\n-e ."},
            "wheel",
            ("tqdm",),
        ),
        (
            {
                "setup.py": "setup(extras_require={'test': ['mock', 'x @ git+https://example.org/x']})"
            },
            "wheel",
            ("mock",),
        ),
        (
            {
                "pyproject.toml": "[build-system]\nrequires = ['cython', 'torch']\n[project]\n"
                "dependencies = ['a; python_version < \"3.10\"', 'b; sys_platform == \"linux\"']"
            },
            "wheel",
            ("b", "cython"),
        ),
    ],
)
def test_route_and_requirements(tmp_path, files, route, requirements):
    write(tmp_path, files)
    project = read_project(tmp_path, Extension("x", HERE), "3.12", "linux-64")
    assert (project.route, project.requirements) == (route, requirements)


def test_the_matrix_has_the_last_word_on_a_requirement(tmp_path):
    write(tmp_path, {"setup.py": "setup(install_requires=['numpy<2'])"})
    extension = Extension("x", HERE, requires=("numpy>=2", "torch==1.13"))
    assert read_project(tmp_path, extension, "3.12", "linux-64").requirements == ("numpy>=2",)


@pytest.fixture
def stage(tmp_path):
    files = ["setup.py", "pkg/__init__.py", "pkg/tests/test_in.py", "tests/test_a.py", "bench.py"]
    files += ["conftest.py", "data/x.npy", "csrc/a.cu"]
    write(tmp_path / "project", dict.fromkeys(files, ""))
    write(tmp_path, {"checks/test_b.py": "", "checks/helper.py": ""})

    def staged(**settings):
        tree, target = Tree(tmp_path / "project", ""), tmp_path / "staged"
        return stage_checks(Extension("x", HERE, **settings), tree, tmp_path, target), names(target)

    return staged


def test_the_checks_come_with_their_data_and_without_the_package(stage):
    checks, files = stage()
    assert (checks.tests, checks.bench) == (("tests",), "bench.py")
    assert files == ["bench.py", "conftest.py", "data/x.npy", "tests/test_a.py"]


def test_paths_may_be_beside_the_matrix_or_in_the_source(stage):
    checks, files = stage(test=("checks/test_b.py::test_x", "project/tests/test_*.py", "pkg/tests"))
    assert checks.tests == ("checks/test_b.py::test_x", "tests/test_a.py", "pkg/tests")
    assert "checks/helper.py" in files
    assert "pkg/__init__.py" not in files


def test_a_mistyped_test_path_is_bad_input(stage):
    with pytest.raises(InputError, match="`test` names tets"):
        stage(test=("tets",))
