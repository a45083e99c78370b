"""Which releases a forecast covers, from an index on loopback."""

import pytest

from extmatrix.environments.packages import torch_headers
from extmatrix.environments.store import Store
from extmatrix.matrix.config import make_cell
from extmatrix.model import Extension, Source
from extmatrix.model.errors import InputError
from extmatrix.run.forecast.releases import Catalog, claimed, parse_wanted
from support import extmatrix
from support.index import serving
from support.torch_wheels import torch_wheel

AXES = {"torch": "2.11", "cuda": "none", "python": "3.12", "compiler": "gcc-13", "arch": "8.0"}
CELL = make_cell(Extension("any", Source("path", ".")), **AXES)
RELEASED = ("1.12.1", "2.6.0", "2.9.0", "2.9.1", "2.10.0", "2.11.0", "2.16.0")


@pytest.fixture
def index(monkeypatch):
    with serving() as index:
        index.add(*map(torch_wheel, RELEASED))
        monkeypatch.setenv("EXTMATRIX_INDEX", f"{index.url}/simple")
        monkeypatch.setenv("EXTMATRIX_TORCH_INDEX", f"{index.url}/whl")
        yield index


@pytest.fixture
def catalog(index, tmp_path):
    return Catalog(Store(tmp_path), print)


def usual(catalog, *requirements, listed=()):
    releases = catalog.usual(claimed(requirements, "3.12"), listed, CELL)
    return " ".join(f"{each.version}{each.channel}" for each in releases)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("2.7..2.10", {"2.9": "2.9.1", "2.10": "2.10.0"}),
        ("2.11..", {"2.11": "2.11.0", "2.16": "2.16.0"}),
        ("..2.6", {"2.6": "2.6.0"}),
        ("latest, 2.9.0,2.16", {"2.9.0": "2.9.0", "2.16": "2.16.0"}),
    ],
)
def test_what_an_option_covers(catalog, text, expected):
    found = catalog.named(parse_wanted(text), CELL)
    assert [(each.name, each.version) for each in found] == list(expected.items())


@pytest.mark.parametrize("text", ["", "2", "2.6-2.9", "2.16..2.6", "2.6,,", "2.6.0..2.9", "²."])
def test_a_misspelt_range_is_refused(text):
    with pytest.raises(InputError, match="--torch"):
        parse_wanted(text)


def test_a_ready_wheel_is_sent_to_audit(index, tmp_path):
    (tmp_path / "op-1-py3-none-any.whl").touch()
    done = extmatrix("forecast", "--source", "op-1-py3-none-any.whl", cwd=tmp_path, expect=2)
    assert "extmatrix audit" in done.stderr


@pytest.mark.parametrize("text", ["2.99", "2.9.7", "2.12..2.15"])
def test_a_release_that_does_not_exist_is_refused(catalog, text):
    with pytest.raises(InputError, match=f"has no torch {text}"):
        catalog.named(parse_wanted(text), CELL)


def test_the_default_is_what_the_project_and_its_matrix_claim(catalog):
    assert usual(catalog, "torch", "numpy<2") == "2.6.0 2.9.1 2.10.0 2.11.0 2.16.0"
    limits = ("torch>=2.7,!=2.9.1", "torch<2.11", "torch<2.8; sys_platform == 'win32'")
    assert usual(catalog, *limits, listed=["2.16", "latest"]) == "2.9.0 2.10.0 2.16.0"


def test_the_next_release_is_added_where_the_index_has_one(index, tmp_path):
    def newest():
        return usual(Catalog(Store(tmp_path), print), "torch>=2.16")

    index.add(torch_wheel("2.16.0+cu132"), folder="whl/test/cu132")  # released since
    index.add(torch_wheel("2.18.0.dev20261224+cu132"), folder="whl/nightly/cu132")
    assert newest() == "2.16.0 2.18.0.dev20261224nightly"
    index.add(torch_wheel("2.17.0+cu132"), folder="whl/test/cu132")
    assert newest() == "2.16.0 2.17.0rc"


def test_without_an_index_the_stored_releases_serve(index, catalog, tmp_path, monkeypatch):
    with torch_headers.stored(Store(tmp_path), torch_headers.releases("linux-64")[1], print) as at:
        monkeypatch.setenv("EXTMATRIX_INDEX", f"{index.url}/whl/forbidden")
        (release,) = catalog.named(("2.0..",), CELL)
        assert torch_headers.entry_name(release.wheel) == at.name
