"""The keys that prepare a cell: `env`, `conda`, `patches` and the commands."""

import hashlib
import re
from collections.abc import Callable

from extmatrix.matrix import placeholders
from extmatrix.matrix.config import reader, sources
from extmatrix.matrix.config.document import Mapping, Node, Scalar, Sequence
from extmatrix.matrix.config.problems import BadValueError, Problems, quoted, suggest
from extmatrix.model.cell import Patch

MAX_PATCH_BYTES = 8 << 20

_CONDA = re.compile(
    r"(?:(?P<channel>[\w./-]+)::)?(?P<name>\w[\w.-]*)"
    r"(?P<version>(?:[\s=<>!~][\w.*+=<>!~,| -]+)?)",
    re.ASCII,
)
# A second copy of one of these would make the cell something other than its axes say.
_AXIS_OF_PACKAGE = {
    "torch": r"(py|lib)?torch(-cpu|-gpu)?",
    "python": r"python",
    "compiler": r"(gcc|gxx|clang|clangxx)(_impl)?(_linux-\w+)?|(c|cxx)-compiler|compilers",
    "cuda": r"cuda(-?toolkit(-dev)?|-nvcc.*|-compiler|-version)?",
}


def _check_placeholders(text: str) -> str:
    for name in placeholders.unknown(text):
        advice = suggest(name.rpartition(".")[2], placeholders.NAMES)
        raise BadValueError(f"There is no placeholder {quoted('${{ ' + name + ' }}')}. {advice}")
    return text


def env(node: Node, problems: Problems) -> dict[str, str]:
    if not isinstance(node, Mapping):
        raise BadValueError('Expected `NAME: value` pairs, as in {FORCE_CUDA: "1"}.')
    variables = {}
    for key, value in node.pairs:
        if not re.fullmatch(r"[A-Za-z_][A-Za-z0-9_]*", key.text):
            problems.add(key.line, f"{quoted(key.text)} cannot name a variable. Write NAME: value.")
        elif not isinstance(value, Scalar) or "\0" in value.text:
            problems.add(value.line, f"{key.text} needs one value, as text.")
        else:
            try:
                variables[key.text] = "" if value.null else _check_placeholders(value.text)
            except BadValueError as error:
                problems.add(value.line, f"{key.text}: {error}")
    return variables


def _items(node: Node) -> list[Node]:
    return node.items if isinstance(node, Sequence) else [node]


def _with_places(read: Callable[[str], str], node: Node, problems: Problems) -> tuple[str, ...]:
    entries: tuple[str, ...] = reader.several(read, empty=True)(node, problems) or ()
    for entry, item in zip(entries, _items(node), strict=False):
        problems.places.setdefault(entry, problems.place(item.line))
    return entries


def commands(node: Node, problems: Problems) -> tuple[str, ...]:
    return _with_places(_check_placeholders, node, problems)


def test_command(node: Node, problems: Problems) -> str | None:
    """`false` goes back to pytest, for a row whose extension has a command."""
    if isinstance(node, Sequence):
        raise BadValueError("Expected one command, not a list. Join several with &&.")
    command = reader.text(node)
    return None if reader.switch(command) is False else _check_placeholders(command)


def _conda_spec(text: str) -> str:
    match = len(text) <= 200 and _CONDA.fullmatch(text)
    if not match or re.match(r"\s*[A-Za-z]", match["version"]):
        raise BadValueError(
            f"{quoted(text)} is not a conda package. Write zlib, ffmpeg=7 or a list of them."
        )
    if (match["channel"] or "conda-forge").lower() != "conda-forge":
        raise BadValueError(f"{quoted(text)} names a channel, and only conda-forge is used.")
    name = match["name"].lower()
    for axis, pattern in _AXIS_OF_PACKAGE.items():
        if re.fullmatch(pattern, name):
            raise BadValueError(f"{quoted(name)} comes from the row's `{axis}`. Remove it here.")
    version = " ".join(re.sub(r"\s*([=<>!~,|]+)\s*", r"\1", match["version"]).split())
    return f"{name} {version}" if re.match(r"[\d*]", version) else name + version


def conda(node: Node, problems: Problems) -> tuple[str, ...]:
    return tuple(sorted(set(_with_places(_conda_spec, node, problems))))


def patches(node: Node, problems: Problems) -> tuple[Patch, ...] | None:
    paths = reader.several(sources.local_path, empty=True)(node, problems)
    if paths is None:
        return None
    found = []
    for path, item in zip(paths, _items(node), strict=True):
        try:
            if path not in problems.patches:
                problems.patches[path] = _read_patch(path, item.line, problems)
            found.append(problems.patches[path])
        except BadValueError as error:
            problems.add(item.line, f"patches: {error}")
    return tuple(found)


def _read_patch(path: str, line: int, problems: Problems) -> Patch:
    try:
        with (problems.path.parent / path).open("rb") as file:
            data = file.read(MAX_PATCH_BYTES + 1)
    except OSError as error:
        raise BadValueError(
            f"Cannot read {quoted(path)}: {error.strerror}. Its path starts at the matrix's folder."
        ) from None
    if len(data) > MAX_PATCH_BYTES:
        raise BadValueError(f"{quoted(path)} is over the limit of {MAX_PATCH_BYTES >> 20} MiB.")
    if data.startswith((b"\xff\xfe", b"\xfe\xff")):  # what PowerShell's `>` writes
        data = data.decode("utf-16", errors="replace").encode()
    data = data.removeprefix(b"\xef\xbb\xbf")
    if not re.search(rb"(?m)^(diff --git |--- \S)", data):
        raise BadValueError(f"{quoted(path)} holds no diff. Make it with `git diff`.")
    digest = hashlib.sha256(data).hexdigest()
    return Patch(path, digest, data.decode("latin-1"), problems.place(line))
