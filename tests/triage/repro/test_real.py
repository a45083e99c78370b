import json

import pytest

from support import DATA, extmatrix
from support.cells import CPU, project, tiny

pytestmark = pytest.mark.real


def test_torch_2_6_with_nvcc_12_4_and_gcc_14_is_reproduced_by_a_real_build(tmp_path):
    tiny(tmp_path / "tiny")
    project(tmp_path, {"tiny": {}}, CPU)
    lock = (tmp_path / "matrix.lock").read_bytes()
    report = DATA / "reports" / "collect-env-gcc14.txt"

    done = extmatrix("repro", report, "--json", "--out", "out", cwd=tmp_path, expect=1)

    answer = json.loads(done.stdout)
    assert (answer["cell"]["verdict"], answer["differences"]) == ("rejected", [])
    assert answer["result"]["status"] == "failed"
    (cell,) = json.loads((tmp_path / "out/run.json").read_text())["cells"]
    assert cell["findings"][0]["cause"] == "compiler-too-new"
    assert cell["observed"]["torch"].startswith("2.6.0")
    assert cell["observed"]["nvcc"].startswith("12.4")
    assert cell["observed"]["compiler"].startswith("gcc 14")
    build = next(step for step in cell["steps"] if step["name"] == "build")
    assert "unsupported GNU version" in (tmp_path / "out" / build["log"]).read_text()
    assert "I reproduced it" in (tmp_path / "out/reply.md").read_text()
    assert (tmp_path / "matrix.lock").read_bytes() == lock
