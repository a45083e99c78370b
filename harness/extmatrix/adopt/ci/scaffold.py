"""The workflow files that `init --ci` adds to a repository, and what is left for the user to do."""

from dataclasses import dataclass
from pathlib import Path

from extmatrix.adopt.ci import origin, workflows
from extmatrix.matrix.config import load_matrix, this_platform
from extmatrix.model.errors import InputError

_SHARDS = 4


@dataclass(frozen=True)
class Workflow:
    path: Path
    text: str
    notes: tuple[str, ...]


def workflows_for(matrix: Path, server: str | None, release: bool) -> list[Workflow]:
    """`matrix` need not exist yet."""
    if release and server != "github":
        raise InputError("--release needs --ci github.", "Elsewhere, run `extmatrix wheelhouse`.")
    if not server:
        return []
    here = matrix.parent.resolve()
    root = next((up for up in (here, *here.parents) if (up / ".git").exists()), here)
    platform = load_matrix(matrix).platforms[0] if matrix.exists() else this_platform()
    source = origin.pip_source(origin.installed_from(), root)
    relative = (here / matrix.name).relative_to(root).as_posix()

    def workflow(file: str, on_tag: bool, *notes: str) -> Workflow:
        if not source:
            notes += (
                f"Set EXTMATRIX_SOURCE in {file} to a git+URL@COMMIT of extmatrix: "
                "this copy came from nowhere that a runner can reach.",
            )
        text = workflows.render(server, relative, source, _SHARDS, platform, on_tag)
        return Workflow((matrix.parent if root == here else root) / file, text, notes)

    file = workflows.FILES[server]
    notes = [
        "Run `extmatrix lock` and commit matrix.lock, so that every job has the same packages."
    ]
    if server == "gitlab":
        notes.append(f"Add `include: {file}` to .gitlab-ci.yml, and a pipeline schedule.")
    found = [workflow(file, False, *notes)]
    if release:
        pages = (
            "In the repository's settings, set Pages to deploy from GitHub Actions, "
            "and allow the tags v* in the environment github-pages."
        )
        found.append(workflow(workflows.RELEASE_FILE, True, pages))
    return found
