"""From real cells to a user's environment."""

import shutil
import subprocess
from itertools import product

import pytest
from uv import find_uv_bin

from extmatrix.environments.store import Store
from reports.wheelhouse.releases import install, served, wheelhouse
from support import ROOT, cells

pytestmark = pytest.mark.real
IMPORT = "import axpy_op, torchsort, importlib.metadata as m; print(m.version('axpy_op'))"


def environment(folder, torch, python):
    """An empty virtual environment. Only its interpreter is the store's."""
    base = next(Store.default().entries.glob(f"runtime-{torch}.*/bin/python{python}"))
    subprocess.run([base, "-m", "venv", "--without-pip", folder], check=True)
    return folder / "bin" / "python"


def test_a_cell_that_passed_is_installed_and_imported(tmp_path):
    cells.tiny(tmp_path / "tiny")
    cells.project(tmp_path, {"tiny": {"release": True}}, cells.CPU)
    cells.run(tmp_path, "--no-timing", expect=0)
    (wheel,) = wheelhouse(tmp_path / "site", tmp_path / "out")["wheels"]
    assert wheel["file"].startswith("wheels/tiny-1.0+cputorch2.11-cp312-cp312-manylinux_2_")
    python, index = (
        environment(tmp_path / "env", "2.11", "3.12"),
        tmp_path / "site" / wheel["index"],
    )
    done = install("uv", python, "tiny", "--no-deps", "--index-url", index.as_uri())
    assert done.returncode == 0, done.stderr
    assert subprocess.check_output([python, "-Ic", "import tiny; print(tiny.answer())"]) == b"42\n"


@pytest.mark.slow
def test_a_sample_and_a_published_sdist_over_two_torch_versions_and_two_pythons(tmp_path):
    builds, pythons = {"2.11": "cu130", "2.16": "cu132"}, ["3.12", "3.13"]
    shutil.copytree(ROOT / "extensions" / "axpy_op", tmp_path / "axpy_op")
    extensions = {"axpy_op": {"release": True}}
    extensions["torchsort"] = {"pypi": "torchsort==0.1.10", "kernels": False, "test": []}
    axes = {"torch": list(builds), "python": pythons, "arch": "8.0;9.0+PTX"}
    rows = [{"extension": "axpy_op", **cells.CUDA}, {"extension": "torchsort", **cells.CPU}]
    cells.project(tmp_path, extensions, [axes | row for row in rows])
    cells.run(tmp_path, command="build", expect=0)
    assert len(wheelhouse(tmp_path / "site", tmp_path / "out", "--allow-built")["wheels"]) == 8
    with served(tmp_path / "site") as (url, _):
        for torch, version in product(builds, pythons):
            python = environment(tmp_path / "env", torch, version)
            cache = Store.default().downloads / "uv"
            command = [find_uv_bin(), "pip", "install", "--python", python, "--cache-dir", cache]
            subprocess.run([*command, f"torch=={torch}.*"], check=True)
            other = next(each for each in builds if each != torch)
            for installer in ("pip", "uv"):
                wrong = install(installer, python, "torchsort", "-i", f"{url}/torch{other}/cpu")
                assert wrong.returncode and other in wrong.stderr
                for name, build in (("axpy_op", builds[torch]), ("torchsort", "cpu")):
                    done = install(installer, python, name, "-i", f"{url}/torch{torch}/{build}")
                    assert done.returncode == 0, done.stderr
                found = subprocess.check_output([python, "-Ic", IMPORT], text=True)
                assert found == f"1.0.0+{builds[torch]}torch{torch}\n"
                remove = [find_uv_bin(), "pip", "uninstall", "--python", python]
                subprocess.run([*remove, "axpy_op", "torchsort"], check=True)
            shutil.rmtree(tmp_path / "env")
