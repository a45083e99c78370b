"""A matrix as a release builds it."""

from dataclasses import replace

from extmatrix.model import Cell, Matrix


def from_sdist(matrix: Matrix) -> Matrix:
    """The matrix as if each extension that comes from a checkout had `release: true`."""

    def changed(cell: Cell) -> Cell:
        if cell.extension.source.kind not in ("path", "git"):
            return cell
        builder = cell.built_with and changed(cell.built_with)
        return replace(cell, extension=replace(cell.extension, release=True), built_with=builder)

    return replace(matrix, cells=tuple(map(changed, matrix.cells)))
