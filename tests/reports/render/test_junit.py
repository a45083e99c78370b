import re
from dataclasses import replace
from itertools import product

import pytest
import xmlschema
from hypothesis import given
from hypothesis import strategies as st
from junitparser import Error, Failure, JUnitXml, Skipped

from extmatrix.model import CaseResult, Finding, Status
from extmatrix.model.errors import Exit
from extmatrix.records.results import cell_exit
from extmatrix.reports.render.junit import render_junit
from extmatrix.reports.render.logs import Logs
from reports.render.samples import (
    CXX_ERROR,
    MARKUP,
    awkward_run,
    cell,
    night,
    run,
    save,
    timing,
    with_baseline,
)
from support import DATA

SCHEMA = xmlschema.XMLSchema(DATA / "schemas" / "jenkins-junit.xsd")


def junit(saved, folder=DATA / "schemas"):
    text = render_junit(saved, Logs(folder))
    SCHEMA.validate(text)
    return JUnitXml.fromstring(text.encode())


def results(suite):
    """Of the cases that did not pass, by their names less the cell's."""
    return {case.name.rpartition(" [")[0]: case.result[0] for case in suite if case.result}


def test_a_night_round_trips_with_true_counts(tmp_path):
    saved = run(*night().cells[::5])
    xml = junit(saved, save(tmp_path, saved))
    told = [(s.name, s.tests, s.failures, s.errors, s.skipped) for s in xml]
    totals = xml.tests, xml.failures, xml.errors
    xml.write(str(tmp_path / "again.xml"))
    again = JUnitXml.fromfile(str(tmp_path / "again.xml"))
    again.update_statistics()
    assert [(s.name, s.tests, s.failures, s.errors, s.skipped) for s in again] == told
    assert (again.tests, again.failures, again.errors) == totals
    assert [name for name, *_ in told] == [result.id for result in saved.cells]
    failure = results(list(xml)[-1])["build"]
    assert failure.type == "cxx-standard"
    assert f"part299.cpp\n{CXX_ERROR}\n" in failure.text
    assert "Rerun: extmatrix run" in failure.text


def test_a_suite_is_red_exactly_when_its_cell_fails_the_run():
    flags = (False, True)
    for status, allowed, strict, cuda, gpu, bare in product(
        Status, flags, flags, ("13.0", "none"), (None, "none"), flags
    ):
        tests = (CaseResult("t", "failed"),)
        result = cell("a", status, allow_failure=allowed, cuda=cuda, gpu=gpu, tests=tests)
        result = replace(result, steps=(), tests=(), findings=()) if bare else result
        text = render_junit(run(result, require_gpu=strict), Logs(DATA))
        (suite,) = JUnitXml.fromstring(text.encode())
        assert suite.tests > 0
        assert bool(suite.failures + suite.errors) == (cell_exit(result, strict) != Exit.OK), result


def test_the_gpu_part_of_a_built_cell_is_skipped_or_under_require_gpu_failed():
    for strict, kind in ((False, Skipped), (True, Failure)):
        (suite,) = junit(run(cell("a", "built"), require_gpu=strict))
        gpu = results(suite)["gpu"]
        assert (type(gpu), gpu.message) == (kind, "There is no GPU.")


def test_a_cell_that_never_reported_is_an_error():
    (suite,) = junit(replace(run(cell()), cells=()))
    assert [(type(r), r.type) for r in results(suite).values()] == [(Error, "missing-result")]


def test_a_regression_is_a_failure():
    (suite,) = junit(with_baseline(*(run(cell(timings=(timing(us),))) for us in (100, 110))))
    assert [(type(r), r.type) for r in results(suite).values()] == [(Failure, "slower")]


def test_names_stay_unique_with_punctuation_flattened_and_do_not_move():
    names = ("t[a-b]", "t[a.b]", "t[A_B]", "t[ab]", "t[ab]", "t[ab]", "build", "t[é]", "t[è]")
    tests = tuple(CaseResult(name, "passed") for name in names)
    cells = [cell(id, tests=tests) for id in ("x-2.1-0", "x-2.10", "x-2_10", "X-2+10")]
    cases = [case for suite in junit(run(*cells)) for case in suite]
    assert len({re.sub("[^a-z0-9]", "", case.name.lower()) for case in cases}) == len(cases) == 64
    assert len({re.sub("[^a-z0-9]", "", case.classname.lower()) for case in cases}) == 4
    backwards = {case.name for suite in junit(run(*cells[::-1])) for case in suite}
    assert backwards == {case.name for case in cases}


def test_markup_stays_text(tmp_path):
    suite = next(iter(junit(awkward_run(), save(tmp_path, awkward_run()))))
    assert suite.name == rf"{MARKUP} \x00\x07\x0c\ufffe\u202e"
    assert all(MARKUP in result.text for result in results(suite).values())


@given(st.text(st.characters(exclude_categories=()), max_size=20), st.floats())
def test_any_text_and_any_time_make_valid_xml(text, seconds):
    tests = (CaseResult(text, "failed", seconds, text, text),)
    findings = (Finding(text, "error", text, text, text),)
    result = cell(text, "failed", findings=findings, tests=tests, observed={text: text})
    assert junit(run(result)).failures == 2


@pytest.mark.parametrize(
    ("good", "bad"),
    [
        ("<testsuites ", '<testsuites skipped="0" '),
        ('time="1.5"', 'time="1e-05"'),
        (' errors="0"', ""),
    ],
)
def test_the_schema_has_teeth(good, bad):
    assert not SCHEMA.is_valid(render_junit(run(cell()), Logs(DATA)).replace(good, bad))
