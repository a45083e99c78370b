"""The releases that a binary can be loaded on, and how to say so."""

from collections.abc import Callable, Collection, Iterable
from itertools import groupby

from extmatrix.analysis import symbols
from extmatrix.analysis.torch_symbols.table import table


def versions_exporting(names: Iterable[str], abi_of: Callable[[str], bool]) -> list[str]:
    """The versions, as "2.11", whose last patch exports all these symbols.

    `abi_of` gives the _GLIBCXX_USE_CXX11_ABI of a release.
    """
    known = table()
    left = list(filter(None, map(known.release, known.versions)))
    abis = {release: abi_of(release) for release in left}
    for name in names:
        export = known.find(name)
        if export is None or symbols.has_clang_18_mangling(name):
            return []
        abi = export.abi_of(name)
        left = [each for each in left if each in export.releases and abi in (None, abis[each])]
    return [_minor(release) for release in left]


def describe(releases: Collection[str]) -> str:
    """As "2.0 to 2.2 or 2.4.1". It takes "2.4" for all patches, and names one only if it must."""
    every = table().releases
    spans = []
    for chosen, group in groupby(every, lambda each: each in releases or _minor(each) in releases):
        if chosen:
            span = list(group)
            first, last = span[0], span[-1]
            start = _minor(first) if first.endswith(".0") else first
            end = _minor(last) if table().release(_minor(last)) == last else last
            if first == last or start == end:
                spans.append(max(start, end, key=len))
            else:
                spans.append(f"{start} to {end}")
    return " or ".join(spans)


def _minor(release: str) -> str:
    return release.rpartition(".")[0]
