"""The text of a first matrix.yaml. Each setting that a project forces says why."""

import json
import re
from collections.abc import Iterator

from extmatrix import compat
from extmatrix.adopt.init.choice import Choice
from extmatrix.adopt.init.traits import Traits
from extmatrix.environments.sources.scripts import CUDA_SWITCH, GPU_QUESTION, SOURCE_SWITCH


def _scalar(text: str) -> str:
    plain = re.fullmatch(r"[A-Za-z_][\w./-]*", text, re.ASCII)
    keyword = text.lower() in ("null", "true", "false", "yes", "no", "on", "off", "none")
    return text if plain and not keyword else json.dumps(text, ensure_ascii=False)


def _list(items: tuple[str, ...]) -> str:
    return f"[{', '.join(map(_scalar, items))}]"


def _variables(traits: Traits) -> Iterator[str]:
    scripts = traits.scripts
    cuda = scripts.switch(CUDA_SWITCH) if traits.cuda else None
    source = scripts.switch(SOURCE_SWITCH)
    if cuda or source:
        yield "env:"
    if cuda:
        yield f'  {cuda.name}: "{cuda.value}" # {cuda.where}: compile CUDA with no GPU in sight'
    if source:
        yield f'  {source.name}: "{source.value}" # {source.where}: compile, and download no binary'
    if traits.kernels and not cuda and (where := scripts.find(GPU_QUESTION)):
        yield f"assume_gpu: true # {where} looks for a GPU, and builds see none"


def _settings(traits: Traits) -> Iterator[str]:
    yield "path: ."
    if traits.subdirectory:
        yield f"subdirectory: {traits.subdirectory}"
    if not traits.route_is_found:
        yield f"route: {traits.route} # installing it compiles nothing"
    if traits.entry:
        yield f"import: {_scalar(traits.entry)} # what calls load()"
    if not traits.kernels:
        yield "kernels: false # it has no .cu file, so no device code is expected"
    yield from _variables(traits)
    if traits.requires:
        yield f"requires: {_list(traits.requires)} # the tests need these"
    if traits.tests:
        yield f"test: {_list(traits.tests)}"
    elif traits.tests is not None and traits.route != "cmake":
        yield "# No tests were found, so cells end as `built`. Add tests/, or set `test`."
    if traits.foreign_bench:
        yield "bench: false # bench.py has no bench_* function"


def _defaults(traits: Traits, choice: Choice) -> Iterator[str]:
    first = choice.first
    why = (
        f" # the project needs {traits.python}" if first.python != "3.12" and traits.python else ""
    )
    yield f'python: "{first.python}"{why}'
    yield f"compiler: {first.compiler}"
    if not traits.cuda:
        yield "cuda: none"
    elif first.arch == "project":
        yield f"arch: project # {traits.scripts.own_archs()[0]} chooses the GPU architectures"
    else:
        yield f'arch: "{first.arch}" # as in TORCH_CUDA_ARCH_LIST'


def _rows(traits: Traits, choice: Choice) -> Iterator[str]:
    first = choice.first
    if traits.torch:
        yield f"# The project needs {', '.join(dict.fromkeys(map(str, traits.torch)))}."
    if standard := traits.scripts.standard():
        beyond = [v for v in compat.TORCH_VERSIONS if compat.cxx_standard(v) > standard[0]]
        if beyond:
            yield f"# {standard[1]} asks for C++{standard[0]}: too old from torch {beyond[0]} on."
    cuda = f', cuda: "{first.cuda}"' if traits.cuda else ""
    yield f'- {{torch: "{first.torch}"{cuda}, tiers: [quick, nightly]}}'
    if choice.nightly:
        yield f"- {{torch: {_list(choice.nightly)}, tiers: nightly}}"
    yield "# Early warning of a new torch, which fails no run:"
    yield "# - {torch: latest, allow_failure: true, tiers: nightly}"


def render(traits: Traits, choice: Choice) -> str:
    lines = [
        "# `extmatrix plan` lists the cells, and `extmatrix run` builds and tests them.",
        "version: 1",
        "",
        "extensions:",
        f"  {_scalar(traits.name)}:",
        *(f"    {line}" for line in _settings(traits)),
        "",
        "defaults:",
        *(f"  {line}" for line in _defaults(traits, choice)),
        "",
        "default_tier: quick # `--tier nightly` runs more",
        "",
        "# A row is the cross product of its lists, and may override any of the defaults.",
        "matrix:",
        *(f"  {line}" for line in _rows(traits, choice)),
    ]
    return "\n".join(lines) + "\n"
