"""The release workflow, with its shell steps really run and a bare repository as the server."""

import json
import subprocess

import pytest

from adopt.ci.github_server import GitHub
from extmatrix.adopt.ci.workflows import RELEASE_FILE
from support import extmatrix
from support.cells import CPU, project, tiny, verdict

pytestmark = [pytest.mark.real, pytest.mark.slow]


def release(folder, version, **files):
    repository = folder / version
    setup = tiny(repository / "tiny", files) / "setup.py"
    setup.write_text(setup.read_text().replace('version="1.0"', f'version="{version}"'))
    project(repository, {"tiny": {}}, CPU)
    extmatrix("init", "--ci", "github", "--release", cwd=repository, expect=0)
    return GitHub(repository, folder).run(RELEASE_FILE)


def test_a_release_keeps_the_earlier_ones_and_a_broken_sdist_publishes_nothing(tmp_path):
    remote = tmp_path / "server/team/ops"
    subprocess.run(["git", "init", "-q", "--bare", remote], check=True)
    for version in ("1.0", "1.1"):
        server = release(tmp_path, version)
        assert set(server.results.values()) == {"success"}, server.output
    site = server.artifacts / "github-pages"
    assert sorted(wheel.name[:9] for wheel in site.rglob("*.whl")) == ["tiny-1.0+", "tiny-1.1+"]
    assert "https://team.github.io/ops/" in (site / "index.html").read_text()

    # The checkout builds, but the sdist leaves this header out.
    source = '#include "extra/only_here.h"\n' + (tmp_path / "1.0/tiny/module.cpp").read_text()
    server = release(tmp_path, "1.2", **{"extra/only_here.h": "", "module.cpp": source})
    (cell,) = json.loads((server.artifacts / "report/run.json").read_text())["cells"]
    assert verdict(cell) == ("failed", "sdist-incomplete")
    assert not {"wheelhouse", "pages"} & server.results.keys()
    subjects = subprocess.check_output(["git", "log", "--format=%s", "wheelhouse"], cwd=remote)
    assert subjects.count(b"Release v") == 2
