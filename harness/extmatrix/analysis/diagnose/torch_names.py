"""Which torch releases have a header, a C++ name or a Python name.

tools/make_torch_names.py makes the table from the real wheels. Its first row is the oldest and the
newest release that were read, and each other row is a name with its first and last release.
"""

import lzma
from functools import cache, lru_cache
from importlib.resources import files

from extmatrix import compat


def facts(name: str, torch: str | None) -> dict[str, str]:
    """Whether a torch that lacks the name is too old for it (`too_old`) or too new (`gone`)."""
    oldest, newest, span = _look_up(name)
    if span is None:
        return {}
    first, last = span
    known = {} if first == oldest else {"first_torch": first}
    if torch is None:
        too_old = last == newest and (first != oldest or not name.endswith(".h"))
    else:
        # A nightly that carries the first release's number may have been built before the name.
        early = compat.minor(torch) == compat.minor(first) and ("a0" in torch or "dev" in torch)
        too_old = early or compat.minor(torch) < compat.minor(first)
    if too_old:
        return {"too_old": "", "wanted": first, **known}
    if last != newest and (torch is None or compat.minor(torch) > compat.minor(last)):
        return {"gone": "", "last_torch": last}
    return {}


@cache
def _table() -> bytes:
    return lzma.decompress((files(__package__) / "torch_names.txt.xz").read_bytes())


@lru_cache(maxsize=1024)
def _look_up(name: str) -> tuple[str, str, tuple[str, str] | None]:
    table = _table()
    oldest, newest = table[: table.index(b"\n")].decode().split()
    if (at := table.find(f"\n{name} ".encode())) < 0:
        return oldest, newest, None
    _, first, last = table[at + 1 : table.index(b"\n", at + 1)].decode().split()
    return oldest, newest, (first, last)
