from dataclasses import replace

import pytest

from extmatrix.model import Finding, Step
from extmatrix.reports.render.logs import Logs
from extmatrix.reports.render.overview import overview_of
from extmatrix.reports.render.page import render_page
from reports.render.samples import cell, run


def failed(log, line=None, evidence=None, id="a"):
    finding = Finding("source-error", "error", "It broke.", "", evidence, line)
    return cell(id, "failed", steps=(Step("build", "failed", 1, log),), findings=(finding,))


@pytest.mark.parametrize("line", [501, 7, 10**9, None])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-16"])
def test_the_excerpt_finds_the_error_even_where_the_line_is_wrong(tmp_path, line, encoding):
    lines = ["fine"] * 500 + ["\x1b[1mop.cu(3): \x1b[31merror\x1b[0m: no"] + ["x" * 9999] * 99
    (tmp_path / "log").write_bytes("\r\n".join(lines).encode(encoding))
    excerpt = Logs(tmp_path).excerpt(failed("log", line, "op.cu(3): error: no")).within(600)
    assert excerpt.error == 501
    assert excerpt.lines[excerpt.error - excerpt.first] == "op.cu(3): error: no"
    assert sum(map(len, excerpt.lines)) <= 600


def test_nothing_outside_the_folder_is_read_or_linked(tmp_path):
    (tmp_path / "other").write_text("not a log")
    (tmp_path / "in").mkdir()
    (tmp_path / "in" / "link").symlink_to(tmp_path / "other")
    for path in ("../other", "link", str(tmp_path / "other"), "gone", "a\0b", "x" * 5000):
        logs = Logs(tmp_path / "in")
        assert (logs.excerpt(failed(path)), logs.link(path)) == (None, None)


def test_the_page_stays_small_when_everything_fails_differently(tmp_path):
    cells = []
    for index in range(400):
        (tmp_path / str(index)).write_text(f"{index} {'long ' * 200}\n" * 40)
        cells.append(replace(failed(str(index), 20), id=f"cell-{index}"))
    page = render_page(overview_of(run(*cells)), Logs(tmp_path))
    assert len(page.encode()) < 800_000
    assert "399 long long" in page
