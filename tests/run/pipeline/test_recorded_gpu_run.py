"""Files as format 1 has them, from runs on an H200. Every later release must open them.

`from-bundles` was built on a CPU machine and tested there; `host` was built there too.
`slowdown` is the two runs of `benchmarks/gpu.py slowdown`, as run.json alone.
"""

import json
import shutil

import pytest

from extmatrix.environments.lock import read_lock
from extmatrix.matrix.config import load_matrix
from extmatrix.records import bundle
from extmatrix.records.results import read_run
from extmatrix.reports.compare import compare_runs
from support import DATA, cells, extmatrix

RECORDED = DATA / "gpu-run"


@pytest.mark.parametrize(
    ("name", "passed", "built"),
    [
        ("from-bundles", {"gcc-13", "clang-18"}, "7.5"),
        ("host", {"gcc-12", "gcc-13", "clang-16"}, "8.0"),
    ],
)
def test_only_code_that_the_gpu_ran_is_passed(name, passed, built):
    lltm = [cell for cell in read_run(RECORDED / name).cells if cell.extension == "lltm_cuda"]
    green = [cell for cell in lltm if cell.status == "passed"]
    assert {cell.compiler for cell in green} == passed
    assert [(cell.arch, cell.status) for cell in lltm if cell not in green] == [(built, "built")]
    for cell in green:
        assert "lltm::gates_" in cell.observed["kernels_seen"][0]
        assert [(t.mode, len(t.samples_us)) for t in cell.timings] == [("graph", 5)] * 4


def test_the_matrix_the_lock_and_the_bundles_open():
    assert len(load_matrix(RECORDED / "matrix.yaml").cells) == 16
    locked = read_lock(RECORDED / "matrix.lock").parts["linux-64"]
    for cell in read_run(RECORDED / "from-bundles").cells:
        manifest = bundle.verify(RECORDED / "from-bundles" / cell.bundle, cell.bundle_sha256)
        assert manifest.consumers[0].parts.toolkit == locked["cuda 13.0"]


def test_the_reports_render(tmp_path):
    extmatrix("report", RECORDED / "host", "--out", tmp_path / "out", expect=0)
    assert "NVIDIA H200" in (tmp_path / "out/index.html").read_text()
    again = read_run(tmp_path / "out")
    assert not compare_runs(read_run(RECORDED / "host"), again).failed


@pytest.mark.parametrize(
    ("old", "new", "verdict", "change", "status"),
    [("before", "after", "slower", 0.107, 1), ("after", "before", "faster", -0.097, 0)],
)
def test_a_kernel_made_a_tenth_slower_is_flagged(old, new, verdict, change, status):
    runs = RECORDED / "slowdown"
    printed = extmatrix("compare", runs / old, runs / new, "--json", expect=status).stdout
    forward, both_ways = json.loads(printed)["timings"]
    assert (forward["name"], forward["verdict"]) == ("forward", verdict)
    assert forward["change"] == pytest.approx(change, abs=1e-3)
    assert 0 < forward["p_value"] < 1e-12
    # The same half microsecond is significant here too, but under the threshold.
    assert (both_ways["verdict"], both_ways["p_value"] < 0.01) == ("unchanged", True)


@pytest.mark.real
def test_a_stored_bundle_still_runs_and_its_old_verdict_is_not_reused(tmp_path):
    shutil.copytree(RECORDED / "from-bundles", tmp_path / "stored")
    options = ("stored", "-k", "lltm_cuda*gcc13*sm80*")
    (cell,) = cells.run(tmp_path, *options, command="test", env={"CUDA_VISIBLE_DEVICES": ""}).cells
    assert cells.verdict(cell) == ("built", "no-gpu")
    assert (cell["timings"], cell["observed"].get("gpu")) == ([], None)
    assert any(case["outcome"] == "passed" for case in cell["tests"])
