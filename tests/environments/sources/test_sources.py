import pytest

from extmatrix.environments.sources import read_project
from extmatrix.model import Extension, Source
from support.cells import write

HERE = Source("path", "project")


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
