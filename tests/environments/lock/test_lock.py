"""Locking against a PEP 503 index on loopback, with real uv and real conda-forge Pythons."""

import json

import pytest

from extmatrix.environments.backends import parts
from extmatrix.environments.lock import Lock, Locker, read_lock, resolve_floating, write_lock
from extmatrix.environments.store import Store
from extmatrix.matrix.config import load_matrix, make_cell
from extmatrix.matrix.plan import judge
from extmatrix.model import Extension, Source
from extmatrix.model.errors import InputError
from support import ROOT, cells, extmatrix, index
from support.cells import CPU, write
from support.index import wheel

HELPERS = [wheel(name, "1.0") for name in ("pytest", "ninja", "wheel", "setuptools", "numpy")]


@pytest.fixture
def served(monkeypatch):
    with index.serving() as served:
        served.add(*HELPERS, wheel("torch", "2.11.0"), wheel("dep", "1.0"))
        monkeypatch.setenv("EXTMATRIX_INDEX", served.url.replace("//", "//me:TOKEN@") + "/simple")
        monkeypatch.setenv("EXTMATRIX_TORCH_INDEX", f"{served.url}/whl")
        yield served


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
def test_a_build_that_pypi_lacks_comes_from_pytorchs_index(served, tmp_path):
    served.add(wheel("torch", "2.11.0+cu128", ["only-there"]), folder="whl/cu128")
    served.add(wheel("only_there", "3.0"), folder="whl/cu128")
    matrix(tmp_path, torch="2.11.0+cu128")
    cell = judge(load_matrix(tmp_path / "matrix.yaml").cells[0], "linux-64").cell
    locked = Locker(Lock(), Store.default(), frozen=False).parts(cell, "linux-64")
    torch = next(package for package in locked.runtime if package.name == "torch")
    assert (torch.version, torch.origin) == ("2.11.0+cu128", "cu128")
    with parts.installed(Store(tmp_path / "store"), "runtime", locked, cell, print) as prefix:
        site = prefix / "lib/python3.12/site-packages"
        assert "2.11.0+cu128" in (site / "torch/__init__.py").read_text()
        assert (site / "only_there").exists()


@pytest.mark.parametrize(
    ("word", "version"),
    [("latest", "2.11.0"), ("rc", "2.17.0+cu132"), ("nightly", "2.18.0.dev20261224+cu132")],
)
def test_a_floating_torch_is_what_its_index_has_today(served, word, version):
    served.add(wheel("torch", "2.12.0rc1"), wheel("torch", "2.13.0+cpu"))
    served.add(wheel("torch", "2.17.0+cu132"), folder="whl/test/cu132")
    for day in (23, 24):
        served.add(wheel("torch", f"2.18.0.dev202612{day}+cu132"), folder="whl/nightly/cu132")
    axes = {"python": "3.12", "cuda": "13.2", "compiler": "gcc-13", "arch": "9.0"}
    cell = make_cell(Extension("x", Source("path", ".")), torch=word, **axes)
    assert resolve_floating(cell, "linux-64") == version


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
