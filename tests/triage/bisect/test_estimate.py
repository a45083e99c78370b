from extmatrix.environments.store import Store
from extmatrix.model import Extension, Package, Parts, Source
from extmatrix.triage.bisect import estimate_axes

GOOD = {"torch": "2.11", "cuda": "none", "compiler": "gcc-13", "python": "3.12", "arch": "8.0"}


def parts_of(cell):
    """Each torch has 100 bytes of its own, and 10 that all share. 2.15 cannot be resolved."""
    own = Package("wheel", "torch", cell.torch, "torch.whl", cell.torch, 100)
    shared = Package("wheel", "pytest", "9", "pytest.whl", "shared", 10)
    return None if cell.torch == "2.15" else Parts("linux-64", (own, shared))


def test_the_estimate_spans_every_answer_and_counts_a_shared_package_once(tmp_path):
    good = GOOD | {"gpu": ""}
    ends = (Extension("op", Source("path", ".")), good, good | {"torch": "2.16"})
    found = estimate_axes(*ends, "linux-64", parts_of, Store(tmp_path)).to_json()
    cells = {cell["torch"]: (cell["certain"], cell["download_bytes"]) for cell in found["cells"]}
    assert cells == {
        **dict.fromkeys(("2.11", "2.13", "2.16"), (True, 110)),
        **dict.fromkeys(("2.12", "2.14"), (False, 110)),
        "2.15": (False, None),
    }
    assert found["builds"] == {"least": 4, "most": 5}
    assert found["download_bytes"] == {"least": 410, "most": 410}
