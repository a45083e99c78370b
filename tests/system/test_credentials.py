import pytest

from extmatrix.system import credentials
from extmatrix.system.logs import scrub

TOKEN_IN_PATH = "https://example.org/SEKRET/org/python/simple"


@pytest.mark.parametrize(
    ("setting", "printed"),
    [
        ("", "Failed to parse: http://user:ab/SEKRET@example.org/simple"),
        (TOKEN_IN_PATH, f"Failed to fetch: `{TOKEN_IN_PATH}/six/`"),
        (TOKEN_IN_PATH, "Max retries exceeded with url: /SEKRET/org/python/simple/six/"),
        (TOKEN_IN_PATH, "404 for https://files.example.org/SEKRET/packages/six.whl"),
        ("https://example.org/simple?ticket=SEKRET", "GET https://example.org/six?ticket=SEKRET"),
        ("http://user:12/SEKRET@example.org", "Pool(host='user', port=12): url: /SEKRET@example"),
        ("http://user:SEKRET#x@example.org", "Port could not be cast to integer value as 'SEKRET'"),
        ("https://example.org/0123456789SEKRET/simple", "cache key 0123456789SEKRET"),
    ],
)
def test_a_token_is_hidden_however_a_tool_prints_it(monkeypatch, setting, printed):
    monkeypatch.setenv("EXTMATRIX_INDEX", setting)
    assert "SEKRET" not in scrub(printed)
    assert "****" in scrub(printed)


def test_a_url_from_a_settings_file_counts_too(monkeypatch):
    monkeypatch.setattr(credentials, "_configured", set())
    assert (
        scrub(credentials.conceal(TOKEN_IN_PATH)) == "https://example.org/****/****/python/simple"
    )


@pytest.mark.parametrize(
    "text",
    [
        "git+https://example.net:8080/project.git@v1",
        "/usr/lib/org/python/a.cu:3: error: org is undefined",
        "https://example.net/docs/index.html",
    ],
)
def test_other_text_is_left_as_it_is(monkeypatch, text):
    monkeypatch.setenv("EXTMATRIX_INDEX", TOKEN_IN_PATH)
    assert scrub(text) == text
