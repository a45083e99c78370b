"""Runs a workflow's jobs here, in order, with folders in place of artifacts and caches.

It knows only what our workflows use, and fails on anything else.
"""

import os
import shutil
import subprocess
import sys
from dataclasses import dataclass, field
from fnmatch import fnmatch
from itertools import count
from pathlib import Path

import yaml

_runs = count(1)


@dataclass
class Server:
    repository: Path
    folder: Path
    source: str | None = None  # to install extmatrix from; else this Python's is used
    lost: tuple[str, ...] = ()  # jobs whose runner dies before its first step
    results: dict[str, str] = field(default_factory=dict)
    labels: dict[str, list[str]] = field(default_factory=dict)
    output: str = ""

    def __post_init__(self):
        self.number = next(_runs)
        self.artifacts = self.folder / f"artifacts-{self.number}"
        self.artifacts.mkdir(parents=True)
        self.summary = self.folder / f"summary-{self.number}.md"
        self.env = os.environ | {
            "PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}",
            "CUDA_VISIBLE_DEVICES": "",
            "EXTMATRIX_SOURCE": self.source or "",
            "GITHUB_ACTIONS": "",
        }

    def is_lost(self, name):
        return any(fnmatch(name, pattern) for pattern in self.lost)

    def runner(self, name):
        """A fresh checkout, and a temporary folder."""
        home = self.folder / f"{name}-{self.number}"
        (home / "temp").mkdir(parents=True)
        return shutil.copytree(self.repository, home / "checkout"), home / "temp"

    def shell(self, script, cwd, env):
        command = ["bash", "-e", "-c", script]
        done = subprocess.run(command, cwd=cwd, env=env, capture_output=True, text=True)
        self.output += f"$ {script}\n{done.stdout}{done.stderr}"
        return done.returncode == 0


def transfer(source, target):
    shutil.copytree(source, target, copy_function=shutil.copyfile, dirs_exist_ok=True)


class GitLab(Server):
    def run(self, file):
        parent = yaml.safe_load((self.repository / file).read_text())
        self._job("extmatrix-plan", parent["extmatrix-plan"], [])
        (include,) = parent["extmatrix"]["trigger"]["include"]
        child = yaml.safe_load((self.artifacts / include["job"] / include["artifact"]).read_text())
        earlier = []
        for stage in child["stages"]:
            jobs = {n: job for n, job in child.items() if "stage" in job and job["stage"] == stage}
            for name, job in jobs.items():
                needs = job.get("needs", earlier)
                if job.get("when") == "always" or all(self.results[n] == "success" for n in needs):
                    self._job(name, child["default"] | job, needs)
            earlier += jobs
        return self

    def _job(self, name, job, needs):
        self.labels[name], self.results[name] = job.get("tags", []), "failure"
        if self.is_lost(name):
            return
        checkout, _ = self.runner(name)
        for artifact in filter(Path.exists, (self.artifacts / each for each in needs)):
            transfer(artifact, checkout)
        env = self.env | job.get("variables", {})
        env |= {"CI_PROJECT_DIR": str(checkout), "CI_PIPELINE_ID": str(self.number)}
        env |= {"GITLAB_CI": "true", "CI_DISPOSABLE_ENVIRONMENT": "", "EXTMATRIX_TIER": "all"}
        lines = [*(job["before_script"] if self.source else ()), *job["script"]]
        passed = self.shell("\n".join(lines), checkout, env)
        assert self.shell("\n".join(job.get("after_script", [])), checkout, env), self.output
        self.results[name] = "success" if passed else "failure"
        if passed or job["artifacts"].get("when") == "always":
            for path in (each for each in job["artifacts"]["paths"] if (checkout / each).exists()):
                target = self.artifacts / name / path
                target.parent.mkdir(parents=True, exist_ok=True)
                (transfer if (checkout / path).is_dir() else shutil.copy)(checkout / path, target)
