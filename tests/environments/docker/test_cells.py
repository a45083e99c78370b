"""Whole CUDA cells in images. The first of these builds one of 8 GB."""

import json
import shutil
import subprocess

import pytest

from support import cells, extmatrix
from support.containers import base_image, docker_build, left_behind

pytestmark = [pytest.mark.real, pytest.mark.slow]

BROKEN = {"kernel.cu": "#include <THC/THC.h>\n"}


def test_a_cuda_cell_ends_as_it_does_on_the_local_back_end(tmp_path):
    base = base_image()
    cells.tiny(tmp_path / "tiny")
    cells.tiny(tmp_path / "broken", BROKEN)
    cells.project(tmp_path, {"tiny": {}, "broken": {}}, cells.CUDA)
    local = cells.run(tmp_path, out="local", expect=1).by_extension
    boxed = cells.run(tmp_path, "--backend", "docker", "--memory", "6g", expect=1).by_extension
    assert cells.verdict(boxed["broken"]) == ("failed", "torch-api-removed")
    assert boxed["tiny"]["status"] == "built"
    assert [case["outcome"] for case in boxed["tiny"]["tests"]] == ["passed"]
    assert boxed["tiny"]["observed"]["base_image"].startswith(f"{base}@sha256:")
    assert {"python", "torch", "nvcc", "compiler"} <= local["tiny"]["observed"].keys()
    for name, cell in local.items():
        assert cells.verdict(boxed[name]) == cells.verdict(cell)
        assert cell["observed"].items() <= boxed[name]["observed"].items()
    shown = extmatrix("shell", "--backend=docker", "tiny-", "--", "nvcc", "-V", cwd=tmp_path)
    assert local["tiny"]["observed"]["nvcc"] in shown.stdout
    assert not any(left_behind(cell["id"]) for cell in boxed.values())


@pytest.mark.parametrize(
    ("files", "cause"),
    [
        (BROKEN, "torch-api-removed"),
        ({"answer.h": "#define ANSWER 41\n"}, "test-failed"),
    ],
)
def test_an_exported_cell_fails_the_same_way_with_docker_alone(tmp_path, files, cause):
    base_image()
    project, sent, results = tmp_path / "project", tmp_path / "sent", tmp_path / "results"
    cells.tiny(project / "tiny", files)
    cells.project(project, {"tiny": {}}, cells.CUDA)
    (here,) = cells.run(project, expect=1).cells
    extmatrix("images", "--cell", here["id"], "--out", sent, cwd=project, expect=0)
    shutil.rmtree(project)
    assert str(tmp_path) not in (sent / "cell/job.json").read_text()
    docker_build(sent, "cell", reuse_parts=True)
    argv = ["docker", "run", "--rm", "--network", "none", "-v", f"{results}:/results", "cell"]
    done = subprocess.run(argv, capture_output=True, text=True)
    assert done.returncode == 1, done.stdout + done.stderr
    assert cause in done.stdout
    (there,) = json.loads((results / "run.json").read_text())["cells"]
    assert cells.verdict(there) == cells.verdict(here) == ("failed", cause)
    assert there["findings"][0]["message"] == here["findings"][0]["message"]
    assert there["observed"] == here["observed"]
