"""Locking against a PEP 503 index on loopback, with real uv and real conda-forge Pythons."""

import json

import pytest

from extmatrix.environments.lock import read_lock, write_lock
from extmatrix.model.errors import InputError
from support import ROOT, cells, extmatrix
from support.cells import CPU, write
from support.index import wheel


def matrix(folder, requires=(), **row):
    write(folder, {"ext/setup.py": ""})
    cells.project(folder, {"ext": {"requires": list(requires)}}, {**CPU, **row}, lock=False)


def pins(folder):
    packages = json.loads((folder / "matrix.lock").read_text())["packages"].values()
    return {p["name"]: p["version"] for p in packages if p["kind"] != "conda"}


@pytest.mark.real
def test_the_life_of_a_lock(served, tmp_path):
    matrix(tmp_path, ["dep"])
    extmatrix("lock", cwd=tmp_path, expect=0)
    text = (tmp_path / "matrix.lock").read_text()
    assert "://" not in text and "TOKEN" not in text and "127.0.0.1" not in text
    assert all(len(p["sha256"]) == 64 for p in json.loads(text)["packages"].values())

    served.add(
        wheel("torch", "2.11.1"), wheel("dep", "2.0"), wheel("more", "1.0", ["torch", "dep"])
    )
    served.requests.clear()
    extmatrix("lock", "--check", cwd=tmp_path, expect=0)
    assert served.requests == []

    matrix(tmp_path, ["dep", "more"])
    for command in (["lock", "--check"], ["run"]):
        said = extmatrix(*command, cwd=tmp_path, expect=2).stderr
        assert "is stale" in said and "with dep more" in said and "Run `extmatrix lock`" in said
    extmatrix("lock", cwd=tmp_path, expect=0)
    assert pins(tmp_path).items() >= {"torch": "2.11.0", "dep": "1.0", "more": "1.0"}.items()

    extmatrix("lock", "--upgrade", cwd=tmp_path, expect=0)
    assert pins(tmp_path).items() >= {"torch": "2.11.1", "dep": "2.0"}.items()


@pytest.mark.real
def test_what_cannot_be_resolved_is_an_error_of_its_own_cell(served, tmp_path):
    served.add(wheel("picky", "1.0", ["torch==1.0"]))
    matrix(tmp_path, ["picky"])
    done = cells.run(tmp_path, expect=3)
    assert cells.verdict(done.cells[0]) == ("error", "unresolvable")
    assert "picky" in done.cells[0]["findings"][0]["message"]
    assert pins(tmp_path)["torch"] == "2.11.0"


def test_the_projects_own_lock_survives_a_round_trip(tmp_path):
    write_lock(tmp_path / "again.lock", read_lock(ROOT / "matrix.lock"))
    assert (tmp_path / "again.lock").read_text() == (ROOT / "matrix.lock").read_text()


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_lock_saved_on_windows_reads_the_same(tmp_path, encoding):
    text = (ROOT / "matrix.lock").read_text()
    (tmp_path / "lock").write_text(text, encoding=encoding, newline="\r\n")
    assert read_lock(tmp_path / "lock").sha256 == read_lock(ROOT / "matrix.lock").sha256


@pytest.mark.parametrize(
    ("old", "new", "said"),
    [
        ('{\n "format"', '<<<<<<< ours\n{\n "format"', "merge conflict"),
        ('"format": 1', '"format": 2', "has format 2"),
        ('"packages"', '"packets"', "damaged"),
        ('"name": "torch"', '"name": "torch --index-url x"', "damaged"),
        ("\n }\n}\n", "", "damaged"),
    ],
)
def test_a_bad_lock_is_named(tmp_path, old, new, said):
    (tmp_path / "lock").write_text((ROOT / "matrix.lock").read_text().replace(old, new))
    with pytest.raises(InputError, match=said):
        read_lock(tmp_path / "lock")
