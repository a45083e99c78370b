import pytest

from extmatrix.records.results import read_run
from extmatrix.reports.render import earlier_runs
from extmatrix.reports.render.history import MOST_RUNS
from extmatrix.reports.render.overview import overview_of
from reports.render.samples import cell, run, save


def after(tmp_path, *nights):
    for day, result in enumerate(nights, 1):
        last = save(tmp_path / f"night-{day}", run(result, day=day), logs=False)
    return overview_of(read_run(last), earlier_runs(last))


@pytest.mark.parametrize(
    ("statuses", "since", "age", "flaky"),
    [
        ("failed", None, "", False),
        ("passed passed failed", 3, "new", False),
        ("passed failed error failed", 2, "since 2026-03-02", False),
        ("passed error failed", 3, "new", False),
        ("failed failed", 1, "since 2026-03-01", False),
        ("failed passed failed", 3, "new", True),
    ],
)
def test_when_a_cell_first_failed(tmp_path, statuses, since, age, flaky):
    view = after(tmp_path, *(cell("a", status, source="1") for status in statuses.split()))
    trail = view.trails["a"]
    assert trail.failing_since == (since and run(day=since).started)
    assert (view.age(view.groups[0]), trail.flaky) == (age, flaky)


def test_a_break_and_its_mend_are_not_flakiness(tmp_path):
    nights = (cell("a", status, source=status) for status in ("passed", "failed", "passed"))
    assert not after(tmp_path, *nights).trails["a"].flaky


def test_a_night_without_a_gpu_does_not_heal_a_failure_on_one(tmp_path):
    on_gpu = cell("a", "failed", step="test", observed={"gpu": "H100"})
    view = after(tmp_path, on_gpu, cell("a", "built"), on_gpu)
    assert (view.trails["a"].failing_since, view.trails["a"].flaky) == (run(day=1).started, False)
    assert view.age(view.groups[0]) == "since 2026-03-01"


def test_a_cell_that_is_rejected_every_night_is_not_added(tmp_path):
    assert after(tmp_path, cell("a", "rejected"), cell("a", "rejected")).comparison.cells == ()


def test_earlier_runs_go_by_start_and_are_bounded(tmp_path):
    folders = {day: save(tmp_path / f"x{99 - day}", run(day=day)) for day in range(1, 28)}
    (tmp_path / "notes.txt").write_text("not a folder")
    (tmp_path / "empty").mkdir()
    assert earlier_runs(folders[26]) == [folders[day] for day in range(26 - MOST_RUNS, 26)]
    assert earlier_runs(tmp_path / "empty") == []


def test_history_passes_over_what_it_cannot_use(tmp_path):
    folders = [
        save(tmp_path / "good", run(cell(), day=1)),
        save(tmp_path / "build", run(cell("a", "built"), day=2, phase="build")),
        save(tmp_path / "other", run(cell("b"), day=3)),
        save(tmp_path / "later", run(cell(), day=20)),
        tmp_path / "gone",
        save(tmp_path / "cut", run(cell(), day=4)),
    ]
    cut = folders[-1] / "run.json"
    cut.write_bytes(cut.read_bytes()[:200])
    assert [r.started for r in overview_of(run(cell()), folders).history] == [run(day=1).started]
