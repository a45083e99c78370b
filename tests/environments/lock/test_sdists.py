"""Requirements that have only an sdist."""

import pytest

from extmatrix.environments.packages import wheels
from extmatrix.environments.store import Store
from extmatrix.model.errors import MachineError
from support.index import sdist, wheel


@pytest.fixture
def resolve(served, tmp_path):
    (tmp_path / "source").mkdir()
    (tmp_path / "source/setup.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w')")
    served.add(*(sdist(tmp_path / "source", "parser", v) for v in ("4.8", "4.9.3", "4.10")))
    served.add(sdist(tmp_path / "source", "other", "1.0"), wheel("parser", "4.13"))
    served.add(wheel("config", "1.0"), wheel("config", "2.3", ["parser==4.9.*", "other"]))

    def resolve(*requirements, prefer=()):
        target = wheels.Target("3.12", "linux-64")
        pins = wheels.resolve(Store(tmp_path / "store"), target, requirements, prefer)
        assert not (tmp_path / "ran").exists()
        return pins

    return resolve


@pytest.mark.parametrize("requirement", ["config>=2", "config"])
def test_a_requirements_sdist_is_pinned_at_the_version_that_it_asks_for(resolve, requirement):
    files = [pin.file for pin in resolve(requirement)]
    assert files == ["config-2.3-py3-none-any.whl", "other-1.0.tar.gz", "parser-4.9.3.tar.gz"]


def test_a_wheel_is_preferred_and_a_pinned_sdist_stays(resolve):
    assert [pin.kind for pin in resolve("parser")] == ["wheel"]
    pins = resolve("parser==4.8")
    assert resolve("parser<4.11", prefer=pins) == pins


def test_a_conflict_over_an_sdist_is_unresolvable(resolve):
    with pytest.raises(MachineError, match="parser") as caught:
        resolve("config>=2", "parser<4.9")
    assert caught.value.cause == "unresolvable" and "DEBUG" not in caught.value.message
