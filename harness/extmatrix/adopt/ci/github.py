"""The two matrices of a GitHub Actions workflow."""

import json

from extmatrix.adopt.ci.jobs import Job, Jobs, Labels
from extmatrix.model.errors import InputError

MOST_JOBS = 256  # GitHub's limit for one matrix


def default_runners(platform: str) -> dict[str, Labels]:
    hosted = "ubuntu-24.04-arm" if platform == "linux-aarch64" else "ubuntu-latest"
    return {"cpu": (hosted,), "gpu": ("self-hosted", "gpu")}


def render(jobs: Jobs) -> str:
    """One line, as a step's output must be."""
    if len(jobs.tests) > MOST_JOBS:
        message = f"This makes {len(jobs.tests)} test jobs, and GitHub allows {MOST_JOBS}."
        raise InputError(message, "Lower --shards.")
    phases = {"build": jobs.builds, "test": jobs.tests}
    return json.dumps({name: {"include": list(map(_entry, each))} for name, each in phases.items()})


def _entry(job: Job) -> dict[str, object]:
    return {key: value for key, value in vars(job).items() if value}
