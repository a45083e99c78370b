"""The workflows that `init` writes, with their shell steps really run."""

import json
import shutil
import subprocess

import pytest

from adopt.ci.servers import GitHub, GitLab
from extmatrix.adopt.ci import workflows
from extmatrix.adopt.init import initialise
from extmatrix.environments.packages import conda
from extmatrix.environments.packages.index import platform_here
from extmatrix.environments.store import Store
from support import ROOT, extmatrix
from support.cells import CPU, CUDA, project, run, tiny, verdict

pytestmark = pytest.mark.real

GITHUB, GITLAB = workflows.FILES["github"], workflows.FILES["gitlab"]
VERDICTS = {
    "broken": ("failed", "source-error"),
    "good": ("passed", None),
    "kernel": ("built", "no-gpu"),
    "rejected": ("rejected", "arch-unsupported"),
}
MISSING = ("error", "missing-result")


@pytest.fixture(scope="module")
def repository(tmp_path_factory):
    folder = tmp_path_factory.mktemp("a repository")
    tiny(folder / "good", {"tests/.hidden": ""})
    tiny(folder / "broken", {"setup.py": "def broken(:\n"})
    extensions = {
        "broken": {},
        "good": {},
        "kernel": {"path": "good"},
        "rejected": {"path": "good"},
    }
    rows = [
        {**CPU, "extension": ["broken", "good"]},
        {**CUDA, "extension": "kernel", "gpu": "9.0"},
        {**CUDA, "extension": "rejected", "arch": "7.0"},
    ]
    project(folder, extensions, rows)
    for server, file in workflows.FILES.items():
        initialise(folder, server)
        text = (folder / file).read_text()
        (folder / file).write_text(text.replace("SHARDS: 4", "SHARDS: 2").replace("ds 4", "ds 2"))
    return folder


@pytest.fixture(scope="module")
def night(repository, tmp_path_factory):
    return GitHub(repository, tmp_path_factory.mktemp("github")).run(GITHUB)


def cells_in(folder):
    return {c["extension"]: c for c in json.loads((folder / "run.json").read_text())["cells"]}


def verdicts(folder):
    return {name: verdict(cell) for name, cell in cells_in(folder).items()}


def test_a_failed_build_stops_no_test_and_no_report(night):
    assert verdicts(night.artifacts / "report") == VERDICTS, night.output
    assert night.results["report"] == "failure"
    assert sorted(night.results[f"build-{n}"] for n in (1, 2)) == ["failure", "success"]
    (on_gpu,) = (name for name, labels in night.labels.items() if labels != ["ubuntu-latest"])
    assert night.labels[on_gpu] == ["self-hosted", "gpu", "sm90"]
    assert list(cells_in(night.artifacts / f"part-{on_gpu}")) == ["kernel"]
    assert night.results[on_gpu] == "failure"  # no kernel ran
    assert "source-error" in night.summary.read_text()


def test_two_shards_merged_equal_the_unsharded_run(night, repository, tmp_path):
    def essence(cell):
        steps = [(each["name"], each["status"]) for each in cell["steps"]]
        tests = [(each["name"], each["outcome"]) for each in cell["tests"]]
        return {k: v for k, v in cell.items() if k != "metrics"} | {"steps": steps, "tests": tests}

    no_gpu = {"CUDA_VISIBLE_DEVICES": ""}
    whole = run(repository, "--require-gpu", out=tmp_path / "whole", expect=1, env=no_gpu)
    merged = cells_in(night.artifacts / "report")
    assert merged.keys() == whole.by_extension.keys()
    for name, cell in whole.by_extension.items():
        assert essence(merged[name]) == essence(cell)


def test_a_deleted_shard_is_named(night, tmp_path):
    (lost,) = (n for n in (1, 2) if night.results[f"build-{n}"] == "failure")
    kept = night.artifacts / f"part-build-{3 - lost}"  # in which nothing failed
    done = extmatrix("report", kept, "--out", tmp_path / "report", expect=3)
    gone = cells_in(night.artifacts / f"part-build-{lost}")
    assert {name for name, v in verdicts(tmp_path / "report").items() if v == MISSING} == set(gone)
    assert all(cell["id"] in done.stdout for cell in gone.values())


def test_the_next_night_loses_every_runner(night):
    again = GitHub(night.repository, night.folder, lost=("build-1", "build-2")).run(GITHUB)
    assert verdicts(again.artifacts / "report") == dict.fromkeys(VERDICTS, MISSING), again.output
    assert again.results["report"] == "failure"
    history = next((night.folder / "caches").glob(f"*-{again.number}-1"))
    assert {each.name for each in history.iterdir()} == {str(night.number), str(again.number)}


def test_gitlab_loses_every_runner(repository, tmp_path):
    server = GitLab(repository, tmp_path, lost=("build-1", "build-2")).run(GITLAB)
    assert verdicts(server.artifacts / "report/results/report") == dict.fromkeys(VERDICTS, MISSING)
    assert server.results["report"] == "failure"
    assert ["gpu", "sm90"] in server.labels.values()


@pytest.mark.slow
def test_a_night_on_gitlab(repository, tmp_path):
    server = GitLab(repository, tmp_path).run(GITLAB)
    assert verdicts(server.artifacts / "report/results/report") == VERDICTS, server.output


@pytest.mark.slow
@pytest.mark.parametrize(("server", "file"), [(GitHub, GITHUB), (GitLab, GITLAB)])
def test_the_step_that_installs_extmatrix(repository, tmp_path, server, file):
    """Every job starts with the same one, so only the first job is run."""
    source = tmp_path / "source"
    shutil.copytree(ROOT / "harness", source / "harness")
    for name in ("pyproject.toml", "README.md"):
        shutil.copy(ROOT / name, source)
    later = ("build-1", "build-2", "test-1-sm90", "test-2-cpu", "report")
    done = server(repository, tmp_path, str(source), lost=later).run(file)
    assert list(done.results.values()) == ["success", *["failure"] * len(later)], done.output
    assert list(tmp_path.glob("*plan-*/**/site-packages/extmatrix/adopt/ci/templates/*.j2"))


def test_actionlint(repository):
    store = Store.default()

    def install(folder, fresh):
        part = conda.solve(store, platform_here(), ["actionlint ==1.7.12", "shellcheck"])
        conda.install(store, part, folder, print, fresh)

    files = [repository / GITHUB, *(ROOT / ".github/workflows").iterdir()]
    with store.entry("actionlint-1.7.12", install) as prefix:
        command = [prefix / "bin/actionlint", "-shellcheck", prefix / "bin/shellcheck", *files]
        done = subprocess.run(command, capture_output=True, text=True)
    assert (done.returncode, done.stdout + done.stderr) == (0, "")
