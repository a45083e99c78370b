from concurrent.futures import Future
from contextlib import nullcontext
from dataclasses import replace
from types import SimpleNamespace

from extmatrix.environments.backends import Settings
from extmatrix.model import CellResult, Run, Status
from extmatrix.records.results import read_run, write_run
from extmatrix.run.coordinator import Observer, RunOptions, driver
from support.checkouts import commit, git

AXES = ("extension", "python", "torch", "torch_build", "cuda", "compiler", "arch")


def test_cells_that_end_together_are_written_together(tmp_path, monkeypatch):
    def cancel(job):
        future = Future()
        future.set_result(replace(job.built, status=Status.CANCELLED))
        return future

    def counted(folder, run):
        written.append(len(run.cells))
        write_run(folder, run)

    class Announced(Observer):
        def finished(self, result):
            assert int(result.id) < written[-1]

    written, axes = [], dict.fromkeys(AXES, "")
    cells = [CellResult(id=str(n), status=Status.BUILT, bundle="b", **axes) for n in range(1000)]
    monkeypatch.setattr(driver, "write_run", counted)
    monkeypatch.setattr(
        driver.engines, "start", lambda *_: nullcontext(SimpleNamespace(run=cancel))
    )
    options = RunOptions(tmp_path, settings=Settings("host"))
    running = driver.Driver(Run(), options, Announced(), lambda result: result)
    running.drive(None, (), (), (), cells)
    assert len(read_run(tmp_path).cells) == 1000
    assert sum(written) < 20 * 1000  # a write for each cell would make it 500,000


def test_a_result_folder_ignores_itself_in_git_and_nothing_else(tmp_path):
    commit(tmp_path)
    (tmp_path / "docs").mkdir()
    (tmp_path / "docs/mine.md").touch()
    for folder in ("results/1", "docs"):
        write_run(tmp_path / folder, Run())
        (tmp_path / folder / "index.html").touch()
    assert git(tmp_path, "status", "--porcelain", "--untracked-files=all") == "?? docs/mine.md"
