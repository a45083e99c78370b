import json
import sys

import pytest

from support import extmatrix
from support.cells import CUDA, project, tiny


@pytest.mark.real
def test_a_real_cell_is_healthy(tmp_path):
    tiny(tmp_path / "tiny")
    project(tmp_path, {"tiny": {}}, CUDA)
    doctor = ("env", f"DOCKER_HOST=unix://{tmp_path}/none", sys.executable, "-I", "-m", "extmatrix")
    done = extmatrix(
        "shell", "--no-build", "tiny", "--", *doctor, "doctor", "--json", cwd=tmp_path, expect=0
    )
    answer = json.loads(done.stdout)
    facts = answer["facts"]
    assert facts["python"]["torch"]["version"].startswith("2.11")
    assert "sm_90" in facts["python"]["torch"]["archs"]
    assert (facts["nvcc"]["version"], facts["cxx"]["name"]) == ("13.0", "gcc-13")
    assert facts["headers"] == facts["libraries"] == []
