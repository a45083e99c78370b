import pytest

from extmatrix.environments.packages import settings
from support import index
from support.index import wheel

HELPERS = [wheel(name, "1.0") for name in ("pytest", "ninja", "wheel", "setuptools", "numpy")]


@pytest.fixture
def served(monkeypatch):
    with index.serving() as served:
        served.add(*HELPERS, wheel("torch", "2.11.0"), wheel("dep", "1.0"))
        monkeypatch.setenv("EXTMATRIX_INDEX", served.url.replace("//", "//me:TOKEN@") + "/simple")
        monkeypatch.setenv("EXTMATRIX_TORCH_INDEX", f"{served.url}/whl")
        monkeypatch.setattr(settings, "_pip_setting", lambda name: "")
        yield served
