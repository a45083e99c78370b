"""Huge and damaged reports. benchmarks/repro_speed.py has the times."""

import io
import json
import random
import re
import subprocess
import sys
import tomllib

import pytest

from extmatrix.matrix.config import make_cell
from extmatrix.model import CAUSES, Extension, Source
from extmatrix.triage import repro
from support import DATA, ROOT

CASES = tomllib.loads((DATA / "reports/readings.toml").read_text(encoding="utf-8"))
SEEDS = [*CASES.pop("sentences"), *(case["text"] for case in CASES.values())]
SEEDS += [path.read_text() for path in sorted((DATA / "reports").glob("*.txt"))]
NUMBERS = ("0", "00", "1", "2", "3", "7", "09", "13", "19", "99", "100", "9" * 4400, "\u0663")
SPLINTERS = (b"\0", b"\r", b"\\n", b"\x1b[", b"\xff\xfe", b"> ", b"(", b"|", b"+cu", b"+PTX", b"")
AXES = {"torch": "latest", "cuda": "auto", "python": "3.12", "compiler": "gcc-13", "arch": "Ampere"}
USUAL = make_cell(Extension("op", Source("path", ".")), **AXES)


def mutated(chance):
    text = "\n".join(chance.sample(SEEDS, chance.randint(1, 3)))
    text = re.sub(
        r"\d+", lambda n: chance.choice(NUMBERS) if chance.random() < 0.08 else n[0], text
    )
    data = bytearray(text[:20_000].encode())
    for _ in range(chance.randint(0, 6)):
        at, start = chance.randint(0, len(data)), chance.randint(0, len(data))
        piece = chance.choice([chance.randbytes(2), chance.choice(SPLINTERS), data[start:][:60]])
        data[at : at + chance.choice([0, 1, 30])] = piece
    return bytes(data)


@pytest.mark.parametrize("rounds", [300, pytest.param(10_000, marks=pytest.mark.slow)])
def test_fuzzed_reports_always_give_a_cell_and_a_reply(rounds):
    chance = random.Random(rounds)
    for _ in range(rounds):
        reported = repro.read_stream(io.BytesIO(mutated(chance)))
        supply = repro.Supply(installs=chance.random() < 0.8, pypi_only=chance.random() < 0.2)
        findings = repro.problems(reported)
        case = repro.Case(reported, findings, [USUAL], supply)
        differences, reply = case.differences, repro.reply(case)
        assert all(finding.cause in CAUSES for finding in findings)
        assert len(json.dumps([reported.to_json(), differences, reply])) < 20_000


@pytest.mark.parametrize("before", [0, 131_000, 131_072, 1 << 20, 3 << 20])
def test_an_environment_is_found_anywhere_in_a_long_log(before):
    report = (DATA / "reports/collect-env-gcc14.txt").read_text()
    line = "copying a.py -> build/a.py".ljust(63) + "\n"
    found = repro.read_text(line * (before // 64) + report + line * 30_000)
    assert (found.torch, found.cuda, found.driver) == ("2.6.0", "12.4", "570.86.15")
    assert found.environments == 1


@pytest.mark.skipif(sys.platform != "linux", reason="reads peak memory as Linux counts it")
@pytest.mark.parametrize("shape", ["build", "one-line"])
def test_a_huge_report_needs_under_300_mb(shape):
    script = ROOT / "benchmarks" / "repro_speed.py"
    (row,) = json.loads(subprocess.check_output([sys.executable, script, "--json", shape]))
    assert row["cause"] == "compiler-too-new"
    assert row["peak_mb"] < 300
