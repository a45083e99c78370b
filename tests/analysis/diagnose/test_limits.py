"""Huge and damaged logs. benchmarks/diagnose_speed.py has the times."""

import io
import json
import random
import re
import subprocess
import sys

import pytest

from extmatrix.analysis.diagnose import diagnose_stream, diagnose_text
from extmatrix.analysis.diagnose.rulebook import rulebook
from extmatrix.model import CAUSES
from support import DATA, ROOT

ERROR = "nvcc fatal   : Unsupported gpu architecture 'compute_120'"
SPLINTERS = [
    *(b"\0", b"\r", b"\n", b"\\n", b"\x1b[", b"\xff\xfe", b"\xe2\x80", b"\xed\xa0\x80", b"> "),
    *(
        b"{name}",
        b"{0}",
        b"%s",
        b"'",
        b'"',
        b"9" * 5000,
        b"\xd9\xa3",
        b"\xc2\xb2",
        b"_ZN",
        b"\\" * 9,
    ),
]


def mutated(seeds, chance):
    data = bytearray(b"\n".join(chance.sample(seeds, chance.randint(1, 4))))
    for _ in range(chance.randint(0, 12)):
        at = chance.randint(0, len(data))
        start = chance.randint(0, len(data))
        piece = chance.choice(
            [b"", chance.randbytes(3), chance.choice(SPLINTERS), data[start : start + 80] * 3]
        )
        data[at : at + chance.choice([0, 1, 30])] = piece
    return bytes(data)


@pytest.mark.parametrize("rounds", [400, pytest.param(30_000, marks=pytest.mark.slow)])
def test_fuzzed_logs_get_well_formed_findings(rounds):
    seeds = [rule.example.encode() for rule in rulebook().rules.values()]
    seeds += [path.read_bytes()[-3000:] for path in sorted((DATA / "logs").rglob("*.log"))]
    chance = random.Random(rounds)
    for _ in range(rounds):
        data = mutated(seeds, chance)
        findings = diagnose_stream(io.BytesIO(data))
        json.dumps([finding.to_json() for finding in findings], ensure_ascii=False).encode()
        for finding in findings:
            assert finding.cause in CAUSES
            assert 0 < len(finding.message) < 3000
            assert 1 <= finding.line <= data.count(b"\n") + data.count(b"\r") + 1


def test_absurd_numbers_in_any_example_are_harmless():
    for rule in rulebook().rules.values():
        for number in list(re.finditer(r"\d+", rule.example))[:6]:
            text = rule.example[: number.end()] + "9" * 4400 + rule.example[number.end() :]
            assert all(finding.cause in CAUSES for finding in diagnose_text(text))


def test_a_flood_of_one_error_hides_no_other():
    flood = "".join(f"a.o: undefined reference to `cudnnCall{n}'\n" for n in range(20_000))
    text = f"{flood}a.o: undefined reference to `main'\n{flood}"
    found = [(finding.cause, finding.line) for finding in diagnose_text(text)]
    assert found == [("library-missing", 1), ("source-error", 20_001)]


def test_a_flood_of_quoted_errors_hides_no_real_one():
    flood = "    9 | // op.cpp:1:1: error: example\n" * 5000
    (finding,) = diagnose_text(f"{flood}op.cpp:7:1: error: real\n{flood}")
    assert (finding.message, finding.line) == ("op.cpp:7: real", 5001)


@pytest.mark.parametrize("offset", [0, 6970, 7990, 13_990, (1 << 20) - 20, (2 << 20) - 30])
def test_an_error_is_found_anywhere_in_a_long_line(offset):
    (finding,) = diagnose_text(f"first\n{'x' * offset} {ERROR} {'y' * 20_000}")
    assert (finding.cause, finding.line) == ("arch-unsupported", 2)
    assert "compute_120" in finding.evidence


@pytest.mark.skipif(sys.platform != "linux", reason="reads peak memory as Linux counts it")
@pytest.mark.parametrize("shape", ["build", "one-line"])
def test_a_huge_log_needs_under_300_mb(shape):
    script = ROOT / "benchmarks" / "diagnose_speed.py"
    (row,) = json.loads(subprocess.check_output([sys.executable, script, "--json", shape]))
    assert row["cause"] == "arch-unsupported"
    assert row["peak_mb"] < 300


def test_an_error_among_binary_lines_keeps_its_line_number():
    junk = random.Random(1).randbytes(200_000).replace(b"\r", b"")
    log = b" " + junk + b"nvcc fatal   : Unsupported gpu architecture 'compute_120'\n" + junk
    first = diagnose_stream(io.BytesIO(log))[0]
    assert (first.cause, first.line) == ("arch-unsupported", junk.count(b"\n") + 1)
