"""Runs a workflow's jobs here, in order, with folders in place of artifacts and caches.

It knows only what our workflows use, and fails on anything else.
"""

import json
import os
import re
import shutil
import subprocess
import sys
from dataclasses import dataclass, field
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
        }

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


def _transfer(source, target):
    shutil.copytree(source, target, copy_function=shutil.copyfile, dirs_exist_ok=True)


def _expand(text, values):
    return re.sub(r"\$\{\{ (.*?) \}\}", lambda match: str(values[match[1]]), str(text))


def _holds(condition, values, failed):
    clauses = condition.removeprefix("${{ ").removesuffix(" }}").split(" && ")
    regardless = {"always()", "!cancelled()"}.intersection(clauses)
    compared = (re.fullmatch(r"(\S+) == '(.*)'", c) for c in set(clauses) - regardless - {""})
    return (regardless or not failed) and all(values[m[1]] == m[2] for m in compared)


class GitHub(Server):
    def run(self, file):
        self.workflow = yaml.safe_load((self.repository / file).read_text())
        values = {"github.run_id": self.number, "github.run_attempt": 1}
        values |= {"runner.environment": "self-hosted", "vars.EXTMATRIX_SOURCE": ""}
        for key, job in self.workflow["jobs"].items():
            needs = job.get("needs", [])
            needs = [needs] if isinstance(needs, str) else needs
            failed = any(values[f"needs.{each}.result"] != "success" for each in needs)
            entries = (
                self._entries(job, values) if _holds(job.get("if", ""), values, failed) else []
            )
            passed = [self._job(entry.get("name", key), job, entry, values) for entry in entries]
            values[f"needs.{key}.result"] = "success" if passed and all(passed) else "failure"
        return self

    def _entries(self, job, values):
        if "strategy" not in job:
            return [{}]
        assert job["strategy"]["fail-fast"] is False
        output, key = re.fullmatch(
            r"\S+ fromJSON\((.*)\)\.(\w+) }}", job["strategy"]["matrix"]
        ).groups()
        return json.loads(values[output])[key]["include"]

    def _job(self, name, job, entry, shared):
        checkout, temp = self.runner(name)
        values = shared | {f"matrix.{k}": v for k, v in entry.items()} | {"runner.temp": temp}
        self.labels[name] = entry.get("labels", [job["runs-on"]])
        paths, outputs = temp.with_name("paths"), temp.with_name("outputs")
        paths.touch()
        outputs.touch()
        env = {key: _expand(value, values) for key, value in self.workflow["env"].items()}
        env |= self.env | {"RUNNER_TEMP": str(temp), "GITHUB_RUN_ID": str(self.number)}
        env |= {"GITHUB_PATH": paths, "GITHUB_OUTPUT": outputs, "GITHUB_STEP_SUMMARY": self.summary}
        failed = name in self.lost
        for step in () if failed else job["steps"]:
            if not _holds(step.get("if", ""), values, failed):
                continue
            if "uses" in step:
                given = {key: _expand(value, values) for key, value in step.get("with", {}).items()}
                failed |= not self._action(step["uses"].partition("@")[0], given)
            elif self.source or step.get("name") != "Install extmatrix":
                path = ":".join([*paths.read_text().split(), env["PATH"]])
                cwd = _expand(step.get("working-directory", checkout), values)
                failed |= not self.shell(_expand(step["run"], values), cwd, env | {"PATH": path})
        written = dict(line.split("=", 1) for line in outputs.read_text().splitlines())
        for key, value in job.get("outputs", {}).items():
            steps = {f"steps.{name}.outputs.{k}": v for k, v in written.items()}
            shared[f"needs.{name}.outputs.{key}"] = "" if failed else _expand(value, steps)
        self.results[name] = "failure" if failed else "success"
        return not failed

    def _action(self, action, given):
        path, caches = Path(given.get("path", "")), self.folder / "caches"
        if action == "actions/upload-artifact":
            assert given["include-hidden-files"] == "True"
            if path.exists():
                _transfer(path, self.artifacts / given["name"])
        elif action == "actions/download-artifact":
            found = list(self.artifacts.glob(given.get("name") or given["pattern"]))
            for artifact in found:
                _transfer(artifact, path if len(found) == 1 else path / artifact.name)
            return bool(found) or "pattern" in given
        elif action == "actions/cache/save":
            _transfer(path, caches / given["key"])
        elif action == "actions/cache/restore":
            for newest in sorted(caches.glob(given["restore-keys"] + "*"), key=os.path.getmtime)[
                -1:
            ]:
                _transfer(newest, path)
        else:
            assert action in ("actions/checkout", "actions/setup-python")
        return True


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
        if name in self.lost:
            return
        checkout, _ = self.runner(name)
        for artifact in filter(Path.exists, (self.artifacts / each for each in needs)):
            _transfer(artifact, checkout)
        env = self.env | job.get("variables", {})
        env |= {"CI_PROJECT_DIR": str(checkout), "CI_PIPELINE_ID": str(self.number)}
        lines = [*(job["before_script"] if self.source else ()), *job["script"]]
        passed = self.shell("\n".join(lines), checkout, env)
        assert self.shell("\n".join(job.get("after_script", [])), checkout, env), self.output
        self.results[name] = "success" if passed else "failure"
        if passed or job["artifacts"].get("when") == "always":
            for path in (each for each in job["artifacts"]["paths"] if (checkout / each).exists()):
                target = self.artifacts / name / path
                target.parent.mkdir(parents=True, exist_ok=True)
                (_transfer if (checkout / path).is_dir() else shutil.copy)(checkout / path, target)
