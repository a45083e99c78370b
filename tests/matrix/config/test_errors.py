import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from extmatrix.matrix.config import load_matrix
from extmatrix.model.errors import InputError
from support import ROOT

EXAMPLE = re.search(
    r"```yaml\n(.*?)```", (ROOT / "docs/reference/matrix.md").read_text("utf-8"), re.S
)[1]


def test_every_problem_is_reported_at_once_with_its_line(refusal):
    text = refusal("""\
extensions:
  ops: {path: ., kernel: false}
default_tier: quik
matrix:
  - torch: 2.11
    compilr: gcc-13
    torch: 2.10
    tiers: quick
  - torch:
      - 2.8
      - two
    extension: opps
expect:
  - {torch: 2.8, cause: cxx-standrd}
""")
    found = re.findall(r"matrix.yaml:(\d+): (.*)", text)
    assert [int(line) for line, _ in found] == [2, 3, 6, 7, 11, 12, 14]
    advice = ["`kernels`", "`quick`", "`compiler`", "line 5", "`two`", "`ops`", "`cxx-standard`"]
    for (_, message), words in zip(found, advice, strict=True):
        assert words in message


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (b"", "empty"),
        ("```yaml\nmatrix: {torch: 2.11}\n```", ":1: .*Markdown fence"),
        (b"- a\n", "not a matrix"),
        (b"\x7fELF\x02\x01", "not text"),
        (b"matrix: {torch: 2.11}", "`extensions` is missing"),
        ("matrix:\n\t- torch: 2.11", ":2: .*not tabs"),
        ("exclude:\n  - torch: >=2.14", ":2: .*quotes"),
        ("matrix: {torch: 2.11, arch: 8.0,9.0}", "a comma ends a value"),
        ("matrix: {torch:2.11}", "space after the colon"),
        ("matrix: {torch: 2.11, Torch: 2.10}", "repeated"),
        ("matrix: {torch: 2.11, nvcc: 13.0}", "`cuda`"),
        ("matrix: {torch: []}", "list is empty"),
        ("matrix: []", "no row"),
        ("matrix: {cuda: 13.0}", "no `torch`"),
        ("matrix: {torch: 2.11, cuda: }", "value is missing"),
        ("matrix: {torch: 2.11, timeout: 0}", "above zero"),
        ("matrix: {torch: 2.11, build_torch: latest}", "needs a version"),
        ("matrix: {torch: 2.11, compiler: [gcc-11.2, gcc-11.4]}", "both gcc-11"),
        ("matrix: {torch: 2.11, image_provides: cuda}", "no `image`"),
        ('matrix: {torch: 2.11, image: "a\\nRUN b"}', "not an image"),
        ("matrix: {torch: 2.11, requires: [-e .]}", "not a requirement"),
        ("matrix: {torch: !!python/name:os.system x}", "as a tag"),
        ("matrix: &a [*a]", "no complete anchor"),
        ("matrix: {torch: 2.11}\n---\nmatrix: {torch: 2.10}", "second YAML document"),
        ("matrix: {torch: 2.11}\nversion: 2", "Upgrade"),
        ("matrix: {torch: 2.11}\nplatforms: win-64", "linux-64"),
        ("matrix: {torch: 2.11}\nexclude: [{reason: all}]", "every cell"),
        ("matrix: {torch: 2.11}\nexpect: [{torch: 2.11}]", "no `cause`"),
        ("matrix: {torch: 2.11}\nexpect: [{cause: disk-full}]", "machine's fault"),
        ("matrix: {torch: 2.11}\nextensions: {a: {path: ., pypi: a}}", "path and pypi"),
        ("matrix: {torch: 2.11}\nextensions: {a: {path: ., ref: v1}}", "only a `git`"),
        ("matrix: {torch: 2.11}\nextensions: {a: {git: --upload-pack=x}}", "not a git URL"),
        ("matrix: {torch: 2.11}\nextensions: {a: {path: ., subdirectory: ../b}}", "inside"),
        ("matrix: {torch: 2.11}\nextensions: {../a: .}", "cannot be a name"),
        ("matrix: {torch: 2.11}\nextensions: {a: ., A: .}", "repeated"),
    ],
)
def test_a_mistake_is_named(refusal, text, message):
    assert re.search(message, refusal(text))


def test_a_token_in_a_url_is_refused_and_not_shown(refusal):
    text = refusal("matrix: {torch: 2.11}\nextensions: {a: {git: 'https://s3cret@example.org/a'}}")
    assert "credentials" in text
    assert "s3cret" not in text


def test_a_file_that_cannot_be_read(tmp_path):
    (tmp_path / "matrix.yml").touch()
    with pytest.raises(InputError, match="There is no") as caught:
        load_matrix(tmp_path / "matrix.yaml")
    assert "matrix.yml" in caught.value.fix
    with pytest.raises(InputError, match="Cannot read"):
        load_matrix(tmp_path)


def _aliases(join):
    levels = (f"x-{n + 1}: &a{n + 1} {join(', '.join([f'*a{n}'] * 9))}" for n in range(30))
    return "x-0: &a0 {torch: 2.11}\n" + "\n".join(levels)


VERSIONS = [f"2.{n}" for n in range(50)]
LIMITS = {
    "2 MiB": "#" * (2 * 1024 * 1024 + 1),
    "20 levels": "matrix: " + "[" * 500_000,
    "Nesting": "matrix: " + "[" * 21 + "]" * 21,
    "500,000 values": _aliases("[{}]".format),
    "aliases expanded": _aliases("{{<<: [{}]}}".format),
    "125,000 cells": f"matrix: {dict.fromkeys(('torch', 'cuda', 'python'), VERSIONS)}",
    "after 100 problems": "\n".join(f"key{n}: 1" for n in range(5000)),
}


@pytest.mark.parametrize("limit", LIMITS)
def test_limits(refusal, limit):
    assert limit in refusal(LIMITS[limit])


def test_the_example_in_the_docs(load):
    matrix = load(EXAMPLE)
    assert (len(matrix.cells), len(matrix.excluded), matrix.default_tier) == (14, 2, "quick")


JUNK = [
    "",
    "~",
    "[]",
    "{}",
    "[[1]]",
    "{a: {b: c}}",
    "[~]",
    "*x",
    "-1",
    '"\\0"',
    "2.1." + "9" * 5000,
    "é",
    ",",
]


@pytest.fixture(scope="module")
def scratch(tmp_path_factory):
    return tmp_path_factory.mktemp("fuzz") / "matrix.yaml"


@given(st.data())
def test_no_damage_to_a_file_gives_a_traceback(scratch, data):
    text = EXAMPLE
    for _ in range(data.draw(st.integers(1, 3))):
        values = re.finditer(r'(?<=: )(\[[^]]*]|\{[^{}]*}|"[^"]*"|[^,}\n]+)|\w+(?=:)', text)
        start, end = data.draw(st.sampled_from([match.span() for match in values]))
        text = text[:start] + data.draw(st.sampled_from(JUNK)) + text[end:]
    scratch.write_text(text, encoding="utf-8")
    try:
        assert load_matrix(scratch).cells
    except InputError as error:
        assert re.search(r"matrix.yaml:\d+: ", error.message)
