"""Whether two failures are the same one."""

import re

from extmatrix.model import Finding

# Unrelated failures share these causes, so the error's own words must agree too.
BROAD_CAUSES = ("unrecognised", "source-error", "crashed", "test-failed")

_BEFORE_THE_WORDS = re.compile(r"^.*?\berror(?: [A-Z#]+\d+)?: |^E +|^what\(\): +")
_VARYING = re.compile(r"\S*[/\\]\S*|0x[0-9a-f]+|\d+|[^\w\s]")


def error_words(text: str) -> str:
    """An error without its paths, numbers and punctuation, which differ from run to run."""
    return " ".join(_VARYING.sub(" ", _BEFORE_THE_WORDS.sub("", text[:2000].strip())).split())


def same_failure(one: Finding, other: Finding) -> bool:
    if one.cause != other.cause:
        return False
    first, second = (error_words(each.evidence or each.message) for each in (one, other))
    return one.cause not in BROAD_CAUSES or first == second
