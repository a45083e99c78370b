"""What each release offered or stored must keep working. Never edit tests/data/released/."""

import json
import shutil

import pytest

from released.interface import describe, key_paths
from support import DATA, ROOT, cells, extmatrix

RELEASES = sorted((DATA / "released").iterdir())
each_release = pytest.mark.parametrize("release", RELEASES, ids=lambda folder: folder.name)


def stored_run(release):
    return json.loads((release / "results/run.json").read_text())


def values(data, path=()):
    if not isinstance(data, dict | list):
        return {(path, data)}
    items = data.items() if isinstance(data, dict) else enumerate(data)
    return {found for key, item in items for found in values(item, (*path, key))}


@each_release
def test_every_name_flag_and_json_key_is_still_there(release, tmp_path):
    released = set((release / "interface.txt").read_text().splitlines())
    assert len(released) > 500
    assert sorted(released - describe(tmp_path)) == []


@each_release
def test_the_stored_matrix_gives_the_same_cells_and_its_lock_is_current(release, tmp_path):
    for name in ("matrix.yaml", "matrix.lock"):
        shutil.copy(release / name, tmp_path)
    shutil.copytree(ROOT / "extensions", tmp_path / "extensions")
    planned = json.loads(extmatrix("plan", "--json", cwd=tmp_path, expect=0).stdout)["cells"]
    for before, now in zip(stored_run(release)["planned"], planned, strict=True):
        assert values(before) <= values(now)
    extmatrix("lock", "--check", cwd=tmp_path, expect=0)


@each_release
def test_the_stored_results_open_whole(release, tmp_path):
    extmatrix("report", release / "results", "--out", tmp_path / "out", expect=0)
    now = json.loads((tmp_path / "out/run.json").read_text())
    assert values(stored_run(release)["cells"]) <= values(now["cells"])
    extmatrix("compare", release / "results", tmp_path / "out", expect=0)


@pytest.mark.real
@each_release
def test_the_stored_bundles_run_and_give_every_key_again(release, tmp_path):
    shutil.copytree(release / "results", tmp_path / "stored")
    options = ("stored", "-k", "lltm_cpp", "-k", "axpy_op", "--no-timing", "--json")
    done = cells.run(tmp_path, *options, command="test", env={"CUDA_VISIBLE_DEVICES": ""})
    assert {name: cells.verdict(cell) for name, cell in done.by_extension.items()} == {
        "lltm_cpp": ("passed", None),
        "axpy_op": ("built", "no-gpu"),
    }
    released = {path for path in key_paths(stored_run(release), "") if ".timings[]" not in path}
    assert sorted(released - set(key_paths(json.loads(done.stdout), ""))) == []
