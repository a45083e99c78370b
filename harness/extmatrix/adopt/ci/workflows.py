"""The files that give a repository its nightly, and its release on a tag."""

import json
from pathlib import Path

from extmatrix.adopt.ci import github, gitlab
from extmatrix.model.errors import InputError

FILES = {"github": ".github/workflows/extmatrix.yml", "gitlab": ".gitlab/extmatrix.yml"}
RELEASE_FILE = ".github/workflows/extmatrix-release.yml"


def render(
    server: str, matrix: str, source: str | None, shards: int, platform: str, release: bool = False
) -> str:
    """`matrix` is the file's path in the repository, and `source` is where pip finds extmatrix."""
    import jinja2

    for text in (matrix, source or ""):
        if "$" in text or not text.isprintable():  # both servers would expand it
            message = f"{text!r} cannot be written into a workflow."
            raise InputError(message, "Use a path with no `$` and no control character.")
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).with_name("templates")),
        variable_start_string="[[",  # GitHub has the braces
        variable_end_string="]]",
        trim_blocks=True,
        keep_trailing_newline=True,
        undefined=jinja2.StrictUndefined,
    )
    environment.filters |= {"yaml": lambda x: json.dumps(x, ensure_ascii=False)}
    runners = {"github": github, "gitlab": gitlab}[server].default_runners(platform)
    return environment.get_template(f"{server}{'-release' * release}.yml.j2").render(
        release=release,
        actions=github.ACTIONS,
        matrix=matrix,
        source=source,
        shards=shards,
        cpu=",".join(runners["cpu"]),
        gpu=",".join(runners["gpu"]),
        image=gitlab.IMAGE,
        install=gitlab.INSTALL,
    )
