"""Finding the toolkit, compiler or torch that a row takes from a ready image."""

from dataclasses import replace

from extmatrix.environments.backends import docker_container as containers
from extmatrix.environments.backends.docker_container import Spec
from extmatrix.environments.backends.interface import Tools
from extmatrix.environments.images import ROOT
from extmatrix.environments.images.supply import Image
from extmatrix.model import Cell
from extmatrix.model.errors import MachineError

# Of the image's variables, those by which its libraries and headers are found.
_VARIABLES = ("LD_LIBRARY_PATH", "LIBRARY_PATH", "CPATH", "CPLUS_INCLUDE_PATH", "OPAL_PREFIX")

# Each answer is the exact version if there is one, else the nearest, for the mismatch to be named.
_SEARCH = """
first() { for name in "$@"; do command -v "$name" && return; done; }
has_torch='import importlib.util as u, sys; sys.exit(not u.find_spec("torch"))'
PATH=$1
for name in "python$2" python3 python; do
    "$name" -c "$has_torch" 2>/dev/null && break
done
echo "python=$(first "$name" python3)"
echo "cc=$(first "$3-$5" "$3")"
echo "cxx=$(first "$4-$5" "$4")"
nvcc=$(first "/usr/local/cuda-$6/bin/nvcc" "$CUDA_HOME/bin/nvcc" nvcc /usr/local/cuda/bin/nvcc)
echo "cuda_home=$([ -z "$nvcc" ] || dirname "$(dirname "$(readlink -f "$nvcc")")")"
"""

_answers: dict[tuple[str, ...], dict[str, str]] = {}


def own_path(image: Image) -> list[str]:
    """The PATH of the image that ours was built on."""
    folders = image.variables.get("PATH", "/usr/bin:/bin").split(":")
    return [folder for folder in folders if not folder.startswith(f"{ROOT}/")]


def completed(tools: Tools, spec: Spec, image: Image, cell: Cell) -> Tools:
    """`tools`, with what the image provides."""
    family, major = cell.compiler.split("-")
    drivers = ("clang", "clang++") if family == "clang" else ("gcc", "g++")
    question = (":".join(own_path(image)), cell.python, *drivers, major, cell.cuda)
    if (key := (image.id, *question)) not in _answers:
        lines = containers.ask(spec, "/bin/sh", "-c", _SEARCH, "sh", *question).splitlines()
        _answers[key] = dict(line.partition("=")[::2] for line in lines)
    found = _answers[key]
    variables = {name: image.variables[name] for name in _VARIABLES if name in image.variables}
    tools = replace(tools, variables=tools.variables | variables)
    if "torch" in cell.image_provides:
        if not found.get("python"):
            fix = "Name another image, or leave `torch` out of `image_provides`."
            raise MachineError(f"{cell.image} has no Python.", fix, "environment-mismatch")
        inherited = filter(None, image.variables.get("PYTHONPATH", "").split(":"))
        tools = replace(tools, python=found["python"], python_path=(*tools.python_path, *inherited))
    if "compiler" in cell.image_provides:
        tools = replace(tools, cc=found.get("cc") or None, cxx=found.get("cxx") or None)
    if "cuda" in cell.image_provides and cell.uses_cuda and (home := found.get("cuda_home")):
        tools = replace(tools, cuda_home=home, sanitizer=f"{home}/bin/compute-sanitizer")
    return tools
