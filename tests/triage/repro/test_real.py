import json
import shutil

import pytest

from support import DATA, FIXTURES, extmatrix
from support.cells import CPU, CUDA, project, tiny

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


def test_a_green_build_is_not_called_the_users_case_and_a_script_reproduces_it(tmp_path):
    shutil.copytree(FIXTURES / "user_report", tmp_path / "tiny")
    project(tmp_path, {"tiny": {}}, CUDA)
    report = tmp_path / "tiny/report.txt"
    # Named like the package, which it must not hide.
    (tmp_path / "tiny.py").write_bytes(b"\xef\xbb\xbfimport tiny\r\ntiny.twice(5000)\r\n")

    done = extmatrix("repro", report, "--json", "--out", "plain", cwd=tmp_path, expect=0)
    answer = json.loads(done.stdout)
    assert answer["release"] == {
        "name": "tiny",
        "reported": "0.9",
        "built": "1.0",
        "source": "tiny==0.9",
    }
    assert "**Not reproduced yet:**" in answer["reply"]
    assert "Your snippet was not run." in answer["reply"]
    assert "I built `tiny` 1.0, and your report has 0.9." in answer["reply"]

    arguments = ("--script", "tiny.py", "--json", "--out", "out")
    answer = json.loads(extmatrix("repro", report, *arguments, cwd=tmp_path, expect=1).stdout)
    assert answer["result"]["status"] in ("built", "passed")
    assert (answer["script"]["status"], answer["script"]["reproduced"]) == ("failed", True)
    assert "**I reproduced it:**" in answer["reply"]
    (log,) = (tmp_path / "out").glob("cells/*/script.log")
    assert "too big: 5000" in log.read_text()
