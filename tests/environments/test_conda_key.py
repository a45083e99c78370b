"""The `conda` key, with real packages from conda-forge."""

import json
import shutil
import subprocess

import pytest

from extmatrix.environments.packages import conda, layout
from extmatrix.environments.store import Store
from support import cells, extmatrix
from support.cells import CPU, write


@pytest.mark.real
def test_the_life_of_a_conda_entry(tmp_path):
    write(tmp_path, {"ext/setup.py": ""})
    file = cells.project(tmp_path, {"ext": {"conda": ["zlib"]}}, CPU)
    packages = json.loads((tmp_path / "matrix.lock").read_text())["packages"].values()
    zlib = next(package for package in packages if package["name"] == "zlib")

    extmatrix("images", cwd=tmp_path, expect=0)
    context = tmp_path / "images/torch2.11-cpu-gcc13-py3.12-zlib"
    assert zlib["sha256"] in (context / "native/conda.txt").read_text()
    assert "COPY --from=native" in (context / "Dockerfile").read_text()

    text = file.read_text().replace("- zlib\n", "- zlib\n    - zlib1g-dev\n")
    file.write_text(text)
    assert "it lacks conda zlib, zlib1g-dev" in extmatrix("run", cwd=tmp_path, expect=2).stderr
    line = text.splitlines().index("    - zlib1g-dev") + 1
    said = extmatrix("lock", cwd=tmp_path, expect=3).stderr
    assert f"matrix.yaml:{line}: conda: conda-forge has no package `zlib1g-dev`" in said


@pytest.mark.real
def test_a_package_that_is_built_for_each_processor_level_takes_the_plainest():
    (level,) = conda.solve(Store.default(), "linux-64", ["_x86_64-microarch-level"])
    assert level.version == "1"


def test_headers_in_folders_of_their_own_are_found_and_a_second_python_is_not(tmp_path):
    files = {
        "include/eigen3/Eigen/Dense": "",
        "share/pkgconfig/eigen3.pc": "Cflags: -I${prefix}/include/eigen3\n",
        "include/pybind11/complex.h": "",
        "targets/x86_64-linux/include/npp.h": "",
        "bin/meson": f"#!{tmp_path}/bin/python\nruns\n",
    }
    write(tmp_path, files)
    shutil.copy("/bin/cat", tmp_path / "bin/python3.12")
    (tmp_path / "bin/python").symlink_to("python3.12")
    layout.native(tmp_path)
    assert (tmp_path / "include/Eigen/Dense").exists() and (tmp_path / "include/npp.h").exists()
    assert not (tmp_path / "include/complex.h").exists()
    assert list(tmp_path.glob("bin/python*")) == []
    assert subprocess.check_output([tmp_path / "bin/meson"]).endswith(b"runs\n")
