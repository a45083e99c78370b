"""Kernel facts in `compare` and in the reports. tests/analysis/audit has them from a real nvcc."""

import json

import pytest

from extmatrix.reports.compare import compare_runs
from reports.render.commands import call
from reports.render.samples import cell, run, save, timing

NAME = "gemm<half, <b>2</b>>(float*)"
CODE = {
    "registers": 32,
    "stack_bytes": 0,
    "shared_bytes": 0,
    "code_bytes": 512,
    "hash": "a",
    "block_size": None,
    "occupancy": 1.0,
}


def audit(**on_80):
    archs = {"8.0": CODE | on_80, "9.0": CODE}
    return {"cubins": list(archs), "kernels": [{"name": NAME, "archs": archs}]}


def changes(old, new):
    found = compare_runs(run(cell(audit=old), day=9), run(cell(audit=new)))
    assert not found.failed
    return [(change.kind, *change.archs) for change in found.kernels]


@pytest.mark.parametrize(
    ("new", "kinds"),
    [
        ({}, []),
        ({"hash": "b"}, ["changed"]),
        ({"hash": "b", "stack_bytes": 16}, ["spill", "changed"]),
        ({"registers": 72, "occupancy": 0.375}, ["occupancy", "changed"]),
        ({"hash": "b", "block_size": 32, "occupancy": 0.5}, ["changed"]),
    ],
)
def test_what_is_flagged_on_which_arch(new, kinds):
    assert changes(audit(), audit(**new)) == [(kind, "8.0") for kind in kinds]


def test_less_stack_is_no_warning_and_an_older_folder_has_nothing_to_compare():
    assert changes(audit(stack_bytes=16, hash="b"), audit()) == [("changed", "8.0")]
    assert changes({"cubins": ["8.0"]}, audit(stack_bytes=16)) == []
    assert changes({"kernels": []}, audit()) == [("added", "8.0", "9.0")]


@pytest.mark.parametrize(
    ("gpu", "device_code"), [("8.6", "changed"), ("9.0", "same"), ("12.0", None), (None, None)]
)
def test_a_slower_timing_says_whether_the_code_of_its_own_gpu_changed(gpu, device_code):
    old, new = (
        run(cell(audit=facts, timings=(timing(us),), observed={"gpu_arch": gpu}), day=day)
        for facts, us, day in ((audit(), 100, 9), (audit(hash="b"), 150, 10))
    )
    (slower,) = compare_runs(old, new).with_verdict("slower")
    assert slower.device_code == device_code
    assert ("device code" in slower.summary) == bool(device_code)


def test_compare_and_the_reports_show_a_spill_and_both_toolkits(tmp_path):
    old = save(tmp_path / "old", run(cell(audit=audit()), day=9))
    spilt = cell(audit=audit(hash="b", stack_bytes=48))
    new = save(tmp_path / "new", run(spilt, cell("b", cuda="12.4", audit=audit())))

    assert f"a: {NAME} on 8.0: stack 0 → 48 bytes" in call("compare", old, new, expect=0).out
    assert json.loads(call("compare", old, new, "--json", expect=0).out)["kernels"][0] == {
        "cell": "a",
        "kernel": NAME,
        "kind": "spill",
        "archs": ["8.0"],
        "detail": "stack 0 → 48 bytes, registers 32 → 32",
    }
    call("report", new, "--baseline", old, "--out", tmp_path / "out", expect=0)
    page = (tmp_path / "out/index.html").read_text()
    shown = page[page.index('<section id="kernels">') :].partition("</section>")[0]
    for words in ("Kernels that spill more", "CUDA 12.4, gcc-13", "CUDA 13.0", "48 B stack"):
        assert words in shown
    assert "<b>2</b>" not in shown
    assert "Kernels that spill more (1)" in (tmp_path / "out/summary.md").read_text()
