import shutil
import subprocess
import sys

import pytest

from extmatrix import compat
from extmatrix.matrix.config import load_matrix
from support import ROOT, extmatrix
from support.cells import run, tiny, verdict, write

# It calls nvcc itself and imports no torch, so a survey takes a second.
SETUP = """\
import os, subprocess
from setuptools import Extension, setup
flags = {}
subprocess.check_call(["nvcc", "-c", "kernel.cu", *flags])
module = Extension("tiny._C", ["module.cpp"], extra_compile_args={}, include_dirs=["torch/include"])
setup(name="tiny", version="1", ext_modules=[module])
"""
OWN_LIST = """['-gencode=arch=compute_%s,code=sm_%s' % (sm, sm)
    for sm in os.getenv('TINY_ARCHS', '75').split(';')]"""


def probed(folder, option="--no-forecast"):
    shutil.copy(ROOT / "matrix.lock", folder)  # to keep its pins, and so to download nothing
    extmatrix("init", "--probe", *filter(None, [option]), cwd=folder, expect=0)
    return load_matrix(folder / "matrix.yaml").cells


@pytest.mark.real
def test_the_files_work_as_they_are(tmp_path):
    folder = tiny(tmp_path / "tiny", WITH_CUDA='__import__("os").getenv("KERNELS") == "yes"')
    extmatrix("init", cwd=folder, expect=0)  # whose matrix is replaced
    extension = probed(folder)[0].extension
    assert (extension.env, extension.assume_gpu) == ({"KERNELS": "yes"}, False)
    listing = subprocess.check_output([sys.executable, "-m", "nox", "-l"], cwd=folder, text=True)
    assert "* tiny-torch2.11-cuda13.0-gcc13-py3.12-sm80_90ptx" in listing
    extmatrix("lock", cwd=folder, expect=0)
    (cell,) = run(folder, expect=0, env={"CUDA_VISIBLE_DEVICES": ""}).cells
    assert verdict(cell) == ("built", "no-gpu")
    assert [test["outcome"] for test in cell["tests"]] == ["passed"]


@pytest.mark.real
def test_flags_that_it_really_passes_choose_the_cells(tmp_path):
    folder = tiny(tmp_path / "tiny", {"setup.py": SETUP.format(["-arch=sm_70"], ["-std=c++17"])})
    found = probed(folder)
    assert (found[0].arch, found[0].cuda) == ("project", "12.8")  # CUDA 13 dropped 7.0
    assert "2.16" not in [cell.torch for cell in found]
    assert "setup.py:5 asks for C++17" in (folder / "matrix.yaml").read_text()


@pytest.mark.real
def test_its_own_variable_gets_the_cells_architectures(tmp_path):
    cell = probed(tiny(tmp_path / "tiny", {"setup.py": SETUP.format(OWN_LIST, [])}))[0]
    assert (cell.arch, cell.extension.env) == ("8.0;9.0+PTX", {"TINY_ARCHS": "${{ sm }}"})


@pytest.mark.real
@pytest.mark.slow  # it fetches the headers of about six releases
def test_a_forecast_chooses_the_oldest_and_the_newest_torch(tmp_path):
    folder = tiny(tmp_path / "tiny")
    module = (folder / "module.cpp").read_text()
    write(folder, {"module.cpp": f"#include <torch/headeronly/macros/Export.h>\n{module}"})
    write(folder, {"tiny/__init__.py": "from torch.jit import script\n"})
    oldest, first, newest = sorted((c.torch for c in probed(folder, None)), key=compat.numbers)
    assert (oldest, first) == ("2.8", "2.11")
    assert newest in ("2.14", "2.15")
    assert "Left out for torch-too-old: torch 2.6 to 2.7" in (folder / "matrix.yaml").read_text()


def test_a_forecast_needs_a_probe(tmp_path):
    assert "--probe" in extmatrix("init", "--forecast", cwd=tiny(tmp_path / "t"), expect=2).stderr


def test_an_edited_matrix_is_kept(tmp_path):
    folder = tiny(tmp_path / "tiny")
    write(folder, {"matrix.yaml": "# mine\n"})
    assert "Move it away" in extmatrix("init", "--probe", cwd=folder, expect=2).stderr
    assert (folder / "matrix.yaml").read_text() == "# mine\n"
