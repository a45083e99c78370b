"""Whether a report holds code of its author's, so that the reply can say that it was not run.

A fence does not show it: people paste logs as `python` too.
"""

import re

_CODE = re.compile(
    r"import [\w.]{1,80}(?: as \w+|(?:, ?[\w.]+)+)?(?:;.*)?$|from [\w.]{1,80} import \w"
    r"|(?:\w{1,40}(?:, \w{1,40}){0,4} = [\w.]{1,80}|\w{1,40}\.[\w.]{1,80})\(.*\)$"
    r"|(?:\$ )?python[\d.]{0,4} -c |#include [<\"]"
)
# A traceback or a warning quotes source between lines such as these.
_BEFORE_A_QUOTE = re.compile(r'File "|File \S+:\d+|\S+\.py:\d+: ')
_AFTER_A_QUOTE = re.compile(r'File "|[\^~ |]+$|[\w.]+(?:Error|Exception): ')


def has_snippet(text: str) -> bool:
    lines = ["", *(line[:300] for line in text.split("\n") if line), ""]
    return any(
        _CODE.match(line) and not (_BEFORE_A_QUOTE.match(before) or _AFTER_A_QUOTE.match(after))
        for before, line, after in zip(lines, lines[1:], lines[2:], strict=False)
    )
