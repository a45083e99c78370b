"""About how much disk cells take on one machine, known without a lock or a network."""

from collections.abc import Iterable

from extmatrix.model import Cell

Parts = frozenset[tuple[str, ...]]  # each is a kind, then what tells two of that kind apart

# GitHub promises 14 GB. The rest is for extmatrix itself, the compile cache and the builds.
RUNNER_GIGABYTES = 12.0

# Rounded from the store's entries for torch 2.6 to 2.16 and CUDA 12.4 to 13.2.
_GIGABYTES = {
    "nvidia libraries": 3.2,  # that torch requires; two Pythons share them
    "torch": 2.0,
    "cpu torch": 1.0,
    "toolkit": 2.3,
    "compiler": 0.8,
    "image": 10.0,
}


def parts_of(cells: Iterable[Cell]) -> Parts:
    found: set[tuple[str, ...]] = set()
    for cell in (each for tested in cells for each in (tested, tested.built_with) if each):
        if cell.image:
            found.add(("image", cell.image))
        if "torch" not in cell.image_provides and cell.torch_build == "cpu":
            found.add(("cpu torch", cell.torch, cell.python))
        elif "torch" not in cell.image_provides:
            found.add(("torch", cell.torch, cell.torch_build, cell.python))
            found.add(("nvidia libraries", cell.torch, cell.torch_build))
        if cell.uses_cuda and "cuda" not in cell.image_provides:
            found.add(("toolkit", cell.cuda))
        if "compiler" not in cell.image_provides:
            found.add(("compiler", cell.compiler))
    return frozenset(found)


def gigabytes(parts: Parts) -> float:
    # Rounded, so that the order of a set cannot change the sum between two machines.
    return round(sum(_GIGABYTES[part[0]] for part in parts), 1)


def fits(parts: Parts) -> bool:
    return gigabytes(parts) <= RUNNER_GIGABYTES
