import json

import pytest

from support import FIXTURES, extmatrix
from support.cells import CPU, project, tiny

pytestmark = pytest.mark.real
MODULE = (FIXTURES / "tiny/module.cpp").read_text()


def bisect(folder, good, bad):
    project(folder, {"tiny": {}}, CPU)
    done = extmatrix("bisect", good, bad, "--json", "--out", "out", cwd=folder, expect=0)
    return json.loads(done.stdout)


def test_the_compiler_is_told_from_torch(tmp_path):
    picky = "#if __GNUC__ >= 14\n#error too new for this code\n#endif\n"
    tiny(tmp_path / "tiny", {"module.cpp": picky + MODULE})
    found = bisect(tmp_path, "torch2.11", "torch=2.6,compiler=gcc-14")
    assert (found["axis"], found["last_good"], found["first_bad"]) == (
        "compiler",
        "gcc-13",
        "gcc-14",
    )
    assert [trial["mark"] for trial in found["trials"]] == ["bad", "good", "good"]
    assert len(list((tmp_path / "out").glob("*/run.json"))) == found["builds"] == 3


@pytest.mark.slow  # it installs two more versions of torch
def test_the_first_torch_that_refuses_cxx17(tmp_path):
    source = {"module.cpp": f"#include <ATen/ATen.h>\n{MODULE}"}
    tiny(tmp_path / "tiny", source, CXX=["-std=c++17", "-Wfatal-errors", "-g0"])
    found = bisect(tmp_path, "torch=2.11", "torch=2.16")
    assert (found["axis"], found["last_good"], found["first_bad"]) == ("torch", "2.13", "2.14")
    assert found["findings"][0]["cause"] == "cxx-standard"
    assert (found["untested"], found["builds"]) == ([], 4)
