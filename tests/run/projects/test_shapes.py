"""Projects shaped like published ones get the right verdict at the first try."""

import json
import shutil
import subprocess

import pytest

from support import FIXTURES, ROOT, cells, extmatrix
from support.cells import CPU, CUDA, verdict

pytestmark = pytest.mark.real

NO_GPU = {"CUDA_VISIBLE_DEVICES": ""}
ROWS = {
    "computed-requirements": CPU,
    "jit-clears-arch-list": {**CUDA, "arch": "project", "assume_gpu": True},
    "system-library": CPU,
    "submodule-blamed-on-gpu": {**CUDA, "env": {"FORCE_CUDA": "1"}},
}


def copy(name, folder):
    return shutil.copytree(FIXTURES / "projects" / name, folder / name)


def init_and_run(folder, *options):
    shutil.copy(ROOT / "matrix.lock", folder)  # to keep its pins, and so to download nothing
    extmatrix("init", *options, cwd=folder, expect=0)
    extmatrix("lock", "--tier", "quick", cwd=folder, expect=0)
    return cells.run(folder, expect=0, env=NO_GPU).cells[0]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("shapes")
    for name in ROWS:
        copy(name, folder)
    rows = [{"extension": name, **row} for name, row in ROWS.items()]
    cells.project(folder, {name: {"import": "ops"} if "jit" in name else {} for name in ROWS}, rows)
    return folder


@pytest.fixture(scope="module")
def results(folder):
    return cells.run(folder, expect=1, env=NO_GPU).by_extension


def test_a_computed_requirement_is_locked_and_installed(folder, results):
    assert verdict(results["computed-requirements"]) == ("passed", None)
    (surveyed,) = json.loads((folder / "matrix.lock").read_text())["surveys"].values()
    assert surveyed["requirements"] == ["einops"]
    assert surveyed["read"] == ["requirements/runtime.txt", "setup.py"]


def test_a_lock_is_stale_once_the_computed_requirements_change(folder, results):
    assert "surveying" not in extmatrix("lock", cwd=folder, expect=0).stderr
    (folder / "computed-requirements/requirements/runtime.txt").write_text("einops\nsix\n")
    assert "with einops six" in extmatrix("lock", "--check", cwd=folder, expect=2).stderr


def test_a_jit_project_that_clears_the_arch_list_gets_the_cells(results):
    assert verdict(results["jit-clears-arch-list"]) == ("built", "no-gpu")
    assert results["jit-clears-arch-list"]["audit"]["cubins"] == ["8.0"]


def test_a_hidden_system_header_gets_its_conda_entry(results):
    found = results["system-library"]["findings"][0]
    assert found["cause"] == "dependency-header-missing"
    assert "cells hide the system's headers" in found["message"]
    assert "`conda: [zlib]`" in found["fix"]


def test_a_submodule_is_not_blamed_on_the_gpu(results):
    found = results["submodule-blamed-on-gpu"]["findings"][0]
    assert "third_party/lib/include" in found["message"]
    assert "git submodule update" in found["fix"]
    assert "gpu" not in f"{found['message']} {found['fix']}".lower()


def test_plain_init_gets_device_code_behind_a_switch_and_a_gpu(tmp_path):
    cell = init_and_run(copy("init-switch-and-gpu", tmp_path))
    assert verdict(cell) == ("built", "no-gpu")
    assert cell["audit"]["cubins"] == ["8.0", "9.0"]


def test_a_subfolder_of_a_repository_may_read_above_itself(tmp_path):
    top = copy("bindings-subfolder", tmp_path)
    subprocess.run(["git", "init", "-q"], cwd=top, check=True)
    assert verdict(init_and_run(top / "bindings/torch")) == ("built", "no-tests")


@pytest.mark.slow
def test_outside_git_the_probe_widens_the_source(tmp_path):
    folder = copy("bindings-subfolder", tmp_path) / "bindings/torch"
    assert verdict(init_and_run(folder, "--probe")) == ("built", "no-tests")
    assert "subdirectory: bindings/torch" in (folder / "matrix.yaml").read_text()
