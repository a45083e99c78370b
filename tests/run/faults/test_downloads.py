"""Downloads that go wrong, through the real uv and the real index client."""

import hashlib
import shutil
from dataclasses import replace

import pytest

from extmatrix.environments.backends import parts
from extmatrix.environments.lock import read_lock
from extmatrix.environments.packages import conda, failures
from extmatrix.environments.sources import fetch
from extmatrix.environments.store import Store
from extmatrix.matrix.config import make_cell
from extmatrix.model import Extension, Package, Parts, Source, SourcePin
from extmatrix.model.errors import MachineError
from support import ROOT, index

AXES = {"python": "3.12", "torch": "2.11", "cuda": "none", "compiler": "gcc-13", "arch": "9.0"}
CELL = make_cell(Extension("x", Source("path", ".")), **AXES)
NAME, DATA = index.wheel("dep", "1.0")
PIN = Package("wheel", "dep", "1.0", NAME, hashlib.sha256(DATA).hexdigest(), len(DATA))
EXTRAS = Parts("linux-64", extras=(PIN,))


@pytest.fixture
def served(monkeypatch):
    with index.serving() as served:
        served.add((NAME, DATA))
        monkeypatch.setenv("EXTMATRIX_INDEX", served.url.replace("//", "//me:TOKEN@") + "/simple")
        monkeypatch.setenv("UV_HTTP_RETRIES", "0")
        yield served


def by_uv(store, said):
    with parts.installed(store, "extras", EXTRAS, CELL, said.append) as folder:
        return (folder / "dep/__init__.py").exists()


def as_source(store, said):
    with fetch(Source("wheel", "dep==1.0"), SourcePin(package=PIN), store.root, store) as tree:
        return (tree.folder / NAME).read_bytes() == DATA


@pytest.mark.parametrize("install", [by_uv, as_source])
@pytest.mark.parametrize("fault", ["cut", 429, 503])
def test_a_passing_fault_is_ridden_out(served, tmp_path, install, fault):
    served.faults = [fault]
    assert install(Store(tmp_path), [])
    assert served.faults == []


@pytest.mark.parametrize("install", [by_uv, as_source])
def test_a_wrong_hash_installs_nothing_and_leaks_no_token(served, tmp_path, install):
    served.faults, said = ["wrong"] * 9, []
    with pytest.raises(MachineError, match=r"(?i)hash|digest") as caught:
        install(Store(tmp_path), said)
    assert caught.value.cause == "download-failed"
    assert list(Store(tmp_path).entries.iterdir()) == []
    assert "TOKEN" not in caught.value.message + "".join(said)


@pytest.mark.real
def test_a_conda_package_with_a_wrong_hash_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(failures, "ATTEMPTS", 1)
    ccache = read_lock(ROOT / "matrix.lock").parts["linux-64"]["ccache"]
    small = replace(min(ccache, key=lambda package: package.size), sha256="0" * 64)
    with pytest.raises(MachineError, match=r"(?i)hash|sha256"):
        conda.install(Store(tmp_path), (small,), tmp_path / "prefix", print)


def test_too_little_disk_is_refused_before_any_download(served, tmp_path):
    huge = replace(PIN, size=shutil.disk_usage(tmp_path).free)
    with pytest.raises(MachineError, match="Nothing was downloaded") as caught:
        parts.check_room(Store(tmp_path), [Parts("linux-64", extras=(huge,))])
    assert (caught.value.cause, served.requests) == ("disk-full", [])
