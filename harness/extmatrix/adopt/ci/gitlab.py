"""A GitLab child pipeline."""

from typing import Any

import yaml

from extmatrix.adopt.ci.jobs import Job, Jobs, Labels

IMAGE = "python:3.12"
INSTALL = [
    ': "${EXTMATRIX_SOURCE:?Set it to where pip finds extmatrix, such as git+URL@COMMIT}"',
    'venv="$CI_PROJECT_DIR.extmatrix"',  # beside the checkout, and so in no source
    'python3 -m venv --clear "$venv"',
    '"$venv/bin/pip" install --quiet "$EXTMATRIX_SOURCE"',
    'export PATH="$venv/bin:$PATH"',
]

# GitLab caches only what is inside the checkout. A name like this is no part of any source.
_COMPILES = ".extmatrix_cache"
_LINK_COMPILES = f"""\
if [ -n "$CI_DISPOSABLE_ENVIRONMENT" ] && [ -z "$EXTMATRIX_CACHE" ]; then
  export EXTMATRIX_CACHE="${{TMPDIR:-/tmp}}/extmatrix"
  mkdir -p {_COMPILES} "$EXTMATRIX_CACHE"
  ln -s "$PWD/{_COMPILES}" "$EXTMATRIX_CACHE/compiles"
fi"""
_PARTS, _REPORT, _HISTORY = "results/parts", "results/report", "results/history"
_REMEMBER = f"""\
if [ -f {_REPORT}/run.json ]; then
  install -D -m 644 {_REPORT}/run.json "{_HISTORY}/$CI_PIPELINE_ID/run.json"
  find {_HISTORY} -mindepth 1 -maxdepth 1 | sort -V | head -n -20 | xargs rm -rf
fi"""


def default_runners(platform: str) -> dict[str, Labels]:
    return {"cpu": (), "gpu": ("gpu",)}


def render(jobs: Jobs) -> str:
    pipeline = {
        # Without this, a child of a merge request's pipeline has no jobs.
        "workflow": {"rules": [{"when": "always"}]},
        "stages": ["build", "test", "report"],
        "variables": {"EXTMATRIX_IMAGE": IMAGE, "GIT_SUBMODULE_STRATEGY": "recursive"},
        "default": {"image": "$EXTMATRIX_IMAGE", "before_script": INSTALL},
        **{job.name: _build(job) for job in jobs.builds},
        **{job.name: _test(job) for job in jobs.tests},
        "report": _report(jobs),
    }
    return yaml.safe_dump(pipeline, sort_keys=False, width=10_000).rstrip()


def _job(stage: str, labels: Labels, script: list[str], folder: str) -> dict[str, Any]:
    tags = {"tags": list(labels)} if labels else {}
    kept = {"when": "always", "paths": [folder], "expire_in": "1 week"}
    return {"stage": stage, **tags, "timeout": "6h", "script": script, "artifacts": kept}


def _build(job: Job) -> dict[str, Any]:
    out = f"{_PARTS}/{job.name}"
    script = [_LINK_COMPILES, f"extmatrix build {job.arguments} --out {out}"]
    return _job("build", job.labels, script, out) | {
        "variables": {"GIT_DEPTH": "0"},  # builds ask git for their version
        "cache": {"key": f"extmatrix-{job.name}", "paths": [_COMPILES], "when": "always"},
    }


def _test(job: Job) -> dict[str, Any]:
    out = f"{_PARTS}/{job.name}"
    script = [f"extmatrix test {_PARTS}/{job.build} {job.arguments} --out {out}"]
    return _job("test", job.labels, script, out) | {"needs": [job.build], "when": "always"}


def _report(jobs: Jobs) -> dict[str, Any]:
    script = [
        f"extmatrix plan {jobs.selection} --out {_PARTS}/plan",
        f"extmatrix report {_PARTS} --require-gpu --out {_REPORT} --history {_HISTORY}",
    ]
    job = _job("report", jobs.cpu, script, _REPORT)
    job["artifacts"] |= {"expire_in": "1 month", "reports": {"junit": f"{_REPORT}/junit.xml"}}
    return job | {
        "when": "always",
        "after_script": [_REMEMBER],
        "cache": {"key": "extmatrix-history", "paths": [_HISTORY], "when": "always"},
    }
