"""However a log was pasted, its diagnosis is that of the clean one."""

import html
import io
import json
import re
import textwrap

import pytest

from extmatrix.analysis import log_text
from extmatrix.analysis.diagnose import diagnose_stream, diagnose_text
from support import DATA

LOGS = {
    str(path.relative_to(DATA / "logs")): path.read_text(encoding="utf-8")
    for path in sorted((DATA / "logs").rglob("*.log"))
}


def each_line(change):
    return lambda text: "".join(f"{change(line)}\n" for line in text.splitlines())


def cut_at(width):
    return each_line(lambda line: "\n".join(re.findall(f".{{1,{width}}}", line)))


SAME_LINES = {
    "colour": lambda text: re.sub(
        r"(error|warning|FAILED):", "\x1b[1;31m\x1b[K\\1:\x1b[m\x1b[K", text
    ),
    "colour without its escape": each_line(lambda line: f"[31m{line}[0m"),
    "github": each_line(lambda line: f"2026-01-02T03:04:05.1234567Z {line}"),
    "gh run view": each_line(lambda line: f"linux\tBuild it\t2026-01-02T03:04:05.1234567Z {line}"),
    "jenkins": each_line(lambda line: f"[2026-01-02T03:04:05.123Z] {line}"),
    "buildkit": each_line(lambda line: f"#9 41.07 {line}"),
    "pip": each_line(lambda line: f"      {line}"),
    "quoted twice": each_line(lambda line: f"> > {line}"),
    "padded": each_line(lambda line: f"{line}   "),
    "curly": lambda text: re.sub(r"'([^'\n]*)'", "\u2018\\1\u2019", text).replace('"', "\u201d"),
    "crlf": lambda text: text.replace("\n", "\r\n"),
    "cr": lambda text: text.replace("\n", "\r"),
    "html": html.escape,
    "no-break spaces": lambda text: text.replace(" ", "\u00a0"),
}
OTHER_LINES = {
    "literal \\n": lambda text: text.replace("\n", "\\n"),
    "json": lambda text: json.dumps({"log": text}),
    "repr": lambda text: repr(text.encode()),
    "terminal of 80": cut_at(80),
    "terminal of 120": cut_at(120),
    "quoted terminal": lambda text: each_line(lambda line: f"> {line}")(cut_at(100)(text)),
    "mail": each_line(
        lambda line: textwrap.fill(line, 72, break_long_words=False, break_on_hyphens=False)
    ),
    "editor": each_line(lambda line: textwrap.fill(line, 80)),
    "fenced": lambda text: f"It fails for me:\n```\n{text}```\nAny idea?\n",
}


@pytest.fixture(scope="module")
def diagnoses():
    return {name: diagnose_text(text) for name, text in LOGS.items()}


def first(findings, with_line):
    error = next((finding for finding in findings if finding.severity == "error"), None)
    return error and (error.cause, with_line and error.line)


@pytest.mark.parametrize("form", [*SAME_LINES, *OTHER_LINES])
def test_pasting_changes_no_diagnosis(form, diagnoses):
    change, with_line = {**SAME_LINES, **OTHER_LINES}[form], form in SAME_LINES
    clean = {name: first(findings, with_line) for name, findings in diagnoses.items()}
    assert {name: first(diagnose_text(change(t)), with_line) for name, t in LOGS.items()} == clean


@pytest.mark.parametrize(
    "encoding", ["utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "cp1252"]
)
def test_encodings(encoding):
    text = LOGS["written/k80-incomplete-toolkit.log"]
    data = text.replace("\n", "\r\n").encode(encoding)
    assert diagnose_stream(io.BytesIO(data)) == diagnose_text(text)


def test_a_symbol_cut_by_the_terminal_is_whole_again():
    symbol = "_ZN3c105ErrorC2ENS_14SourceLocationESs"
    line = f"ImportError: /env/site-packages/demo/_C.so: undefined symbol: {symbol}"
    (finding,) = diagnose_text(f"Traceback (most recent call last):\n{line[:80]}\n{line[80:]}\n")
    assert (finding.cause, finding.line, finding.evidence) == ("cxx11-abi-mismatch", 2, line)


def test_lines_keep_the_numbers_of_the_original():
    text = "> one\r\n10%\r100%\nthree\\nmore\n\n\x1b[1mfive\x1b[0m"
    assert list(log_text.lines(text)) == [
        (1, "one"),
        (2, "10%"),
        (2, "100%"),
        (3, "three"),
        (3, "more"),
        (4, ""),
        (5, "five"),
    ]


@pytest.mark.parametrize(
    "line",
    [
        r"C:\new\CUDA\bin\nvcc.exe -IC:\env\Lib\numpy\core",
        r"C:\Users\nick\torch\nn\modules.py",
        r"C:\Users\nick",
        r'12 | printf("a\nerror: b");',
        "12.4 is the toolkit",
    ],
)
def test_plain_text_is_left_alone(line):
    assert log_text.clean(line) == line


def test_block_boundaries_change_nothing(monkeypatch):
    text = LOGS["written/libtorch-five-libraries.log"].replace("\n", "\r\n")
    whole, lines = diagnose_text(text), list(log_text.lines(text))
    for size in (301, 512, 1999):
        monkeypatch.setattr(log_text, "BLOCK_SIZE", size)
        assert list(log_text.lines(text)) == lines
        assert diagnose_stream(io.BytesIO(text.encode("utf-16"))) == whole
