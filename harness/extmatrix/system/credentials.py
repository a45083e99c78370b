"""Hiding the credentials that URLs carry."""

import os
import re
from collections.abc import Iterator
from functools import cache
from urllib.parse import unquote

HIDDEN = "****"

# For any URL.
_GENERAL = (
    re.compile(r"(?<=://)[^/\s]{1,4096}(?=@)"),
    # A password with a slash. Digits before the slash would be a port.
    re.compile(r"(?<=://)[^/\s:@\[]{1,256}:(?!\d+/)[^\s\"']{1,4096}(?=@)"),
)
_AFTER = (
    re.compile(r"(://[^/\s]{1,256}/t/)[^/\s]+"),  # a conda channel's token
    re.compile(r"(?i)([?&][\w-]{0,40}(?:token|key|signature|sig|password|auth|secret)=)[^&\s]+"),
)
_SETTING = re.compile(r"(?i)index|channel|mirror|proxy|find_links")
# Parts of an index's path that are known to be no token. Any other may be one.
_ORDINARY = re.compile(
    r"(?i)\+?simple|pypi|py|python|whl|nightly|test|cpu|cu\d+|conda(-forge)?|torch|pytorch|t|api"
    r"|v\d|packages|repository|artifactory|projects|groups|root|public|web|anaconda|cloud|-"
)
_ABOUT_A_URL = re.compile(r"(?im)^.*(?:://|\burl\b|\bhost\b|\bport\b).*$")
_RANDOM_LENGTH = 16  # a secret this long is hidden on any line, since no word can equal it

_configured: set[str] = set()


def conceal(url: str) -> str:
    """Say that this URL is one of the machine's settings, in which a token may stand anywhere."""
    _configured.add(url)
    return url


def _secrets(url: str) -> Iterator[str]:
    login, _, place = url.partition("://")[2].rpartition("@")
    password = login.partition(":")[2] or login
    # Tools split an unescaped password where a URL's parts end, and print the pieces.
    yield from (password, unquote(password), *re.split(r"[/?#@]", password))
    path, _, query = place.partition("/")[2].partition("?")
    yield from (part for part in path.split("/") if not _ORDINARY.fullmatch(part))
    yield from (pair.rpartition("=")[2] for pair in query.split("&"))


@cache
def _patterns(settings: frozenset[str]) -> tuple[re.Pattern[str], re.Pattern[str]] | None:
    """What is hidden on any line, and what on a line about a URL."""
    urls = [url for text in settings for url in re.findall(r"(?:https?|socks\w*)://\S+", text)]
    found = sorted({s for url in urls for s in _secrets(url) if len(s) > 1}, key=len, reverse=True)
    if not found:
        return None
    long = [s for s in found if len(s) >= _RANDOM_LENGTH and re.search(r"[\dA-Z]", s)]
    every = "|".join(map(re.escape, found))
    return (
        re.compile("|".join(map(re.escape, long)) or "(?!)"),
        re.compile(rf"(?:(?<=[/:=?#@'\"])(?<!://)|(?<=%2F))(?:{every})(?![\w-])"),
    )


def hide_credentials(text: str) -> str:
    if "://" in text:
        for pattern in reversed(_GENERAL):
            text = pattern.sub(HIDDEN, text)
        for pattern in _AFTER:
            text = pattern.sub(rf"\1{HIDDEN}", text)
    variables = (os.environ[name] for name in os.environ if _SETTING.search(name))
    if not (patterns := _patterns(frozenset({*variables, *_configured}))):
        return text
    anywhere, near_a_url = patterns
    text = anywhere.sub(HIDDEN, text)
    if not near_a_url.search(text):
        return text
    return _ABOUT_A_URL.sub(lambda line: near_a_url.sub(HIDDEN, line[0]), text)
