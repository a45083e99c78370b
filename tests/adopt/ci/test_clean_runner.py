"""The GitHub workflow on runners that have no Python, git or compiler, and 14 GB of disk.

Each job gets an empty file system of that size, and each step runs on it in a container of a
minimal Debian, read-only and not as root. micromamba is copied in, in place of its action.
"""

import json
import os
import shutil
import subprocess
from contextlib import ExitStack
from pathlib import Path

import pytest

from adopt.ci.github_server import GitHub
from extmatrix.adopt.ci import workflows
from extmatrix.adopt.init import initialise
from support import require
from support.cells import CPU, project, tiny, verdict
from support.index import serving
from support.programs import conda_programs, own_source

pytestmark = [pytest.mark.real, pytest.mark.slow]

DISK_BYTES = 14 * 10**9
CERTIFICATES = "/etc/ssl/certs/ca-certificates.crt"
USER = "1001:1001"


class CleanRunners(GitHub):
    def prepare(self, stack):
        self.disk, image = self.folder / "disk", self.folder / "disk.img"
        self.disk.mkdir()
        stack.callback(image.unlink)
        with image.open("wb") as file:
            file.truncate(DISK_BYTES)
        subprocess.run(["mkfs.ext4", "-q", "-m", "0", image], check=True)
        subprocess.run(["mount", "-o", "loop,discard", image, self.disk], check=True)
        stack.callback(subprocess.run, ["umount", self.disk], check=True)
        self.micromamba = stack.enter_context(conda_programs("micromamba")) / "bin/micromamba"
        trusted = ("SSL_CERT_FILE", "PIP_CERT", "MAMBA_SSL_VERIFY", "REQUESTS_CA_BUNDLE")
        self.env = {"PATH": "/usr/bin:/bin", "HOME": str(self.disk / "runner/home")}
        self.env |= dict.fromkeys(trusted, CERTIFICATES)
        self.torch_index = stack.enter_context(serving())  # empty, as PyPI has these builds
        self.env["EXTMATRIX_TORCH_INDEX"] = f"{self.torch_index.url}/whl"
        return self

    def runner_values(self, labels):
        return {"runner.environment": "self-hosted" if "self-hosted" in labels else "github-hosted"}

    def runner(self, name):
        top = self.disk / "runner"
        shutil.rmtree(top, ignore_errors=True)
        for folder in ("home", "temp", "tmp"):
            (top / folder).mkdir(parents=True)
        return shutil.copytree(self.repository, top / "checkout"), top / "temp"

    def action(self, action, given, env):
        if action == "mamba-org/setup-micromamba":
            binary = Path(given["micromamba-binary-path"])
            binary.parent.mkdir(parents=True)
            shutil.copy(self.micromamba, binary)
            Path(env["GITHUB_PATH"]).write_text(f"{binary.parent}\n")
            env["MAMBA_ROOT_PREFIX"] = given["micromamba-root-path"]
        return super().action(action, given, env)

    def shell(self, script, cwd, env):
        top = self.disk / "runner"
        subprocess.run(["chown", "-R", "--from=0", USER, top], check=True)
        mounts = (f"{top}:{top}", f"{top}/tmp:/tmp", f"{CERTIFICATES}:{CERTIFICATES}:ro")
        command = [
            *("docker", "run", "--rm", "--read-only", "--network=host", f"--user={USER}"),
            *(f"--volume={mount}" for mount in mounts),
            *(f"--env={name}={value}" for name, value in env.items()),
            *(f"--workdir={cwd}", os.environ["EXTMATRIX_BASE_IMAGE"], "bash", "-e", "-c", script),
        ]
        done = subprocess.run(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)
        said = f"$ {script}\n{done.stdout}[{shutil.disk_usage(top).used / 1e9:.1f} GB used]\n"
        print(said, flush=True)
        self.output += said
        return done.returncode == 0


def test_a_night_with_three_torch_versions(tmp_path):
    engine = os.environ.get("DOCKER_HOST") and os.environ.get("EXTMATRIX_BASE_IMAGE")
    require(engine and os.getuid() == 0, "root, and the engine of .ci/docker-engine")
    folder = tmp_path / "project"
    tiny(folder / "tiny")
    rows = [
        {"torch": "2.6", "cuda": "12.4"},
        {"torch": "2.16", "cuda": "13.2", "compiler": "gcc-14"},
        {"torch": "2.11", **CPU},
    ]
    project(folder, {"tiny": {}}, rows)
    initialise(folder, "github")
    source = f"./{own_source(folder).name}"
    # With two shards, one runner gets two environments, and they do not fit together.
    settings = {"SHARDS": "2", "GPU_RUNNER": "none"}
    with ExitStack() as stack:
        server = CleanRunners(folder, tmp_path, source, settings=settings).prepare(stack)
        _, temp = server.runner("look")
        assert not server.shell("command -v python python3 git gcc curl", temp, server.env)
        server.run(workflows.FILES["github"])
    assert set(server.results.values()) == {"success"}, server.results
    cells = json.loads((server.artifacts / "report/run.json").read_text())["cells"]
    assert sorted(map(verdict, cells)) == [*[("built", "no-gpu")] * 2, ("passed", None)]
    assert "Dropped runtime-" in server.output
