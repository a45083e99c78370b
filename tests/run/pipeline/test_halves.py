"""`build` and `test`, the bundle between them, and the host back end."""

import json
import shutil
import subprocess

import pytest

from extmatrix.environments.store import Store
from extmatrix.system.files import sha256_file
from support import COMMAND, cells, extmatrix, require
from support.cells import CPU, CUDA, tiny, verdict

pytestmark = pytest.mark.real


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    folder = tmp_path_factory.mktemp("halves")
    tiny(folder / "tiny")
    cells.project(
        folder, {"tiny": {"path": str(folder / "tiny")}}, {**CUDA, "gpu": ["none", "8.0"]}
    )
    done = cells.run(folder, command="build", expect=0)
    done.folder = folder
    return done


@pytest.fixture
def moved(built, tmp_path):
    """The build's folder as a CI artifact: somewhere else, with no source and no matrix."""
    shutil.copytree(built.folder / "out", tmp_path / "built", copy_function=shutil.copyfile)
    return tmp_path


@pytest.fixture(scope="module")
def host(built):
    """A machine that has the cell's Python and torch, and no lock or store."""
    argv = [
        "shell",
        built.cells[0]["id"],
        "--",
        "python",
        "-c",
        "import sys; print(sys.executable)",
    ]
    return {"EXTMATRIX_PYTHON": extmatrix(*argv, cwd=built.folder, expect=0).stdout.strip()}


def test_cells_that_differ_only_in_gpu_share_a_bundle_with_no_path_in_it(built):
    assert [verdict(cell) for cell in built.cells] == [("built", "not-tested")] * 2
    (bundle,) = (built.folder / "out/bundles").iterdir()
    assert {cell["bundle"] for cell in built.cells} == {f"bundles/{bundle.name}"}
    manifest = (bundle / "manifest.json").read_text()
    assert str(built.folder) not in manifest and str(Store.default().root) not in manifest


def test_the_test_half_needs_no_network_and_require_gpu_is_strict(moved):
    offline = ["unshare", "--map-root-user", "--net"]
    require(subprocess.run([*offline, "true"]).returncode == 0, "user namespaces")
    argv = [*offline, *COMMAND, "test", "built", "--require-gpu", "--json"]
    done = subprocess.run(argv, cwd=moved, capture_output=True, text=True)
    found = json.loads(done.stdout)["cells"]
    assert [verdict(cell) for cell in found] == [("built", "no-gpu")] * 2
    assert [case["outcome"] for case in found[0]["tests"]] == ["passed"]
    assert done.returncode == 1


def test_the_host_back_end_tests_a_bundle_without_the_installers(moved, host):
    blocked = {name + ".py": "raise ImportError" for name in ("uv", "rattler", "docker", "nox")}
    cells.write(moved / "blocked", blocked)
    env = {**host, "PYTHONPATH": moved / "blocked", "EXTMATRIX_CACHE": moved / "store"}
    options = ("--backend", "host", "--gpu", "none", "--require-gpu")
    (cell,) = cells.run(moved, "built", *options, command="test", env=env, expect=0).cells
    assert (cell["gpu"], cell["tests"][0]["outcome"]) == ("none", "passed")


def test_the_host_back_end_says_when_the_machine_is_not_the_cell(tmp_path, host):
    tiny(tmp_path / "tiny")
    rows = [{**CPU, "torch": "2.10"}, {**CPU, "compiler": "gcc-9"}, {**CPU, "python": "3.11"}]
    cells.project(tmp_path, {"tiny": {}}, rows, lock=False)
    found = cells.run(tmp_path, "--backend", "host", env=host, expect=3).cells
    assert {verdict(cell) for cell in found} == {("error", "environment-mismatch")}
    for cell, asked in zip(found, ("torch 2.10", "gcc-9", "Python 3.11"), strict=True):
        assert f"The cell asks for {asked}, and this machine has" in cell["findings"][0]["message"]
    assert not (tmp_path / "matrix.lock").exists()


def cut_wheel(bundle):
    wheel = next(bundle.glob("product/*.whl"))
    wheel.write_bytes(wheel.read_bytes()[:-1])


def alter_test(bundle):
    (bundle / "checks/tests/test_tiny.py").write_text("def test_nothing():\n    pass\n")


def drop_file(bundle):
    (bundle / "checks/tests/test_tiny.py").unlink()


def alter_manifest(bundle):
    with (bundle / "manifest.json").open("a") as file:
        file.write(" ")


def lead_outside(bundle):
    """With every hash made to fit, so that only the path gives it away."""
    manifest, record = bundle / "manifest.json", bundle.parents[1] / "run.json"
    before, data = sha256_file(manifest), json.loads(manifest.read_text())
    data["files"]["../../../outside"] = "0" * 64
    manifest.write_text(json.dumps(data))
    record.write_text(record.read_text().replace(before, sha256_file(manifest)))


@pytest.mark.parametrize(
    ("damage", "said"),
    [
        (cut_wheel, "cut short or altered"),
        (alter_test, "cut short or altered"),
        (drop_file, "is missing"),
        (alter_manifest, "not the one that the build wrote"),
        (lead_outside, "outside it"),
    ],
)
def test_a_damaged_bundle_is_never_run(moved, damage, said):
    damage(next((moved / "built/bundles").iterdir()))
    for cell in cells.run(moved, "built", command="test", expect=3).cells:
        assert verdict(cell) == ("error", "bundle-damaged")
        assert said in cell["findings"][0]["message"]


def test_a_folder_that_is_not_ours_is_not_written_over(moved):
    cells.write(moved, {"site/index.html": "mine"})
    assert (
        "no result folder"
        in extmatrix("test", "built", "--out", "site", cwd=moved, expect=2).stderr
    )
    assert (moved / "site/index.html").read_text() == "mine"
