"""From a report of any size and shape to one bounded line of plain words.

As all white space becomes one blank, a wrapped or flattened report reads like any other.
"""

import re
from collections.abc import Iterable

from extmatrix.analysis.log_text import Block

_END = 1 << 17  # characters that are kept of the start, and of the end
_WINDOW = 1 << 12
_MOST_PER_LANDMARK = 3
_LANDMARKS = (
    *("Is debug build", "Versions of relevant", "sys.platform", "Cuda compilation tools"),
    *("NVIDIA-SMI", "PyTorch version", "detected CUDA version", "gcc (", "\ntorch ", "\ntorch=="),
)
_MARKUP = re.compile(
    r"&(?:nbsp|emsp|ensp);|</?(?:br|p|b|li|ul|t[dhr]|pre|code|strong|details|summary) ?/?>"
    r"|<!--[^<>]{0,1000}-->|[\u2502\u2503]|\(e\.g\.,? [^()]{0,40}\)"
)
_LEADER = re.compile(r"\s\.{4,}+\s")  # the dots between a label and its value
_TIMES = re.compile(r"(?<=\d) ?\\?[*\u00d7] ?(?=[A-Za-z]{0,6} ?\d)")  # 4*H800, A100*8
_RULER = re.compile(r"\|?(?: *:?-+:? *\|)+(?: *:?-+:? *)?")
_SECOND_TABLE = ("Is debug build", "sys.platform")


def excerpt(blocks: Iterable[Block]) -> str:
    """Both ends of the text, and between them what surrounds an environment table."""
    kept: list[str] = []
    tail, wanted = "", _END  # how much of the start of `tail` is to be kept
    seen = dict.fromkeys(_LANDMARKS, 0)
    for block in blocks:
        tail += f"{block.text}\n"
        cut, done = max(0, len(tail) - _END), 0
        windows = [(0, wanted)]
        for word in (word for word, count in seen.items() if count < _MOST_PER_LANDMARK):
            if cut and (at := tail.find(word, 0, cut + _WINDOW)) >= 0:
                windows.append((at - _WINDOW, at + _WINDOW))
                seen[word] += 1
        for start, end in sorted(windows):
            kept.append(tail[max(start, done) : min(end, cut)])
            done = max(done, end)
        tail, wanted = tail[cut:], max(0, done - cut)
    return "".join([*kept, tail])


def flattened(text: str) -> str:
    text = _TIMES.sub(" x ", _LEADER.sub(": ", _tables_turned(text)))
    text = _MARKUP.sub(" ", text).replace("`", " ").replace("*", "")
    text = " ".join(text.replace("\\_", "_").replace("\\[", "[").replace("\\]", "]").split())
    # A quotation that was flattened keeps its marks in the middle of the line.
    return re.sub(r" (?:> )+" if text.count(" > ") > 3 else r" (?:> )+(?!\d)", " ", text)


def _tables_turned(text: str) -> str:
    """In a Markdown table with one row of values, put each value beside its heading."""
    rows = [*text.split("\n"), "", ""]
    for at in range(1, len(rows) - 2):
        if len(rows[at]) < 500 and _RULER.fullmatch(rows[at].strip()) and "|" not in rows[at + 2]:
            names, values = (rows[at + step].strip(" |").split("|") for step in (-1, 1))
            if len(names) == len(values):
                pairs = "; ".join(map(":".join, zip(names, values, strict=True)))
                rows[at - 1 : at + 2] = [pairs, "", ""]
    return "\n".join(rows)


def first_environment(text: str) -> tuple[str, int]:
    """The text up to a second environment table, so that two machines never mix; and the count."""
    count = 1
    for word in _SECOND_TABLE:
        places = [match.start() for match in re.finditer(rf"{re.escape(word)}\b(?! ?[=!.])", text)]
        if len(places) > 1:
            count = max(count, len(places))
            start = max(places[0], places[1] - 600)
            opening = re.search(r"Collecting environment|System Info", text[start : places[1]])
            label = text.rfind("PyTorch version", start, places[1])
            text = text[: start + opening.start() if opening else label if label > 0 else places[1]]
    return text, count
