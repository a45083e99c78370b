"""Bug reports as people write them, and reasoning from where an error is and from versions."""

import tomllib

import pytest

from extmatrix.analysis.diagnose import diagnose_text, torch_names
from extmatrix.model import first_error
from support import DATA

# Each is named CAUSE--what.log. A model wrote and labelled them, after public reports.
REPORTS = sorted((DATA / "logs" / "reports").glob("*.log"))
READINGS = tomllib.loads((DATA / "logs" / "readings.toml").read_text(encoding="utf-8"))


@pytest.mark.parametrize("report", REPORTS, ids=lambda report: report.stem)
def test_a_report_gets_its_cause_as_the_only_finding(report):
    (finding,) = diagnose_text(report.read_text(encoding="utf-8"))
    assert (finding.cause, finding.severity) == (report.stem.partition("--")[0], "error")
    assert finding.fix


@pytest.mark.parametrize("case", READINGS.values(), ids=READINGS)
def test_reading(case):
    error = first_error(diagnose_text(case["log"]))
    assert (error and error.cause) == case.get("cause")
    if "says" in case:
        assert case["says"] in f"{error.message} {error.fix}"


@pytest.mark.parametrize(
    ("torch", "cause"), [("1.10.2", "torch-too-old"), ("2.3.1", "torch-too-old"), ("2.9.0", None)]
)
def test_a_torch_is_too_old_only_before_the_release_that_brought_the_name(torch, cause):
    text = "AttributeError: module 'torch.library' has no attribute 'register_fake'"
    assert diagnose_text(text, {"torch": torch})[0].cause == (cause or "torch-api-removed")


def test_in_a_cell_the_caller_and_the_extension_are_one_release():
    text = "ImportError: cannot import name 'sample' from 'gridops'"
    assert diagnose_text(text)[0].cause == "extension-version-mismatch"
    assert diagnose_text(text, {"in_cell": "yes"})[0].cause == "unrecognised"


@pytest.mark.parametrize(
    ("name", "first"),
    [
        ("torch.compile", "2.0"),
        ("torch.nn.RMSNorm", "2.4"),
        ("torch.library.custom_op", "2.4"),
        ("Float8_e8m0fnu", "2.7"),
        ("torch/csrc/stable/library.h", "2.7"),
    ],
)
def test_the_table_knows_when_a_name_came(name, first):
    assert torch_names.facts(name, "1.13.1")["first_torch"] == first
