"""Write the table of which torch releases have which header, C++ name and Python name.

    for v in 1.13 2.0 2.1 ...; do
      pip download --no-deps --only-binary :all: --platform macosx_14_0_arm64 \\
        --python-version 3.10 -d WHEELS "torch==$v.*"
    done
    python tools/make_torch_names.py WHEELS

The macOS wheels are a tenth of the size of the Linux ones, and hold the same Python files and
CUDA headers. Use the last patch of each release, and --python-version 3.12 from 2.15 on.
"""

import lzma
import re
import sys
import zipfile
from pathlib import Path

TABLE = Path(__file__).parents[1] / "harness/extmatrix/analysis/diagnose/torch_names.txt.xz"
HEADER = re.compile(r"torch/include/((?:ATen|c10|torch|TH\w*)/.+\.(?:h|cuh|hpp))")
# Extensions do not use the generated files of one operator, or torch's compilers.
INTERNAL_HEADER = re.compile(
    r"ATen/ops/.*_(?:native|ops|meta|dispatch)\.h|ATen/native/(?!cuda)|ATen/Redispatch"
    r"|torch/csrc/(?:jit|lazy|autograd/generated|distributed/rpc|profiler)/"
)
COMMENT = re.compile(r"//.*|/\*(?s:.*?)\*/")
MODULE = re.compile(r"(torch(?:/.+?)??)(?:/__init__)?\.pyi?")
INTERNAL_MODULE = re.compile(r"torch\.(?:testing\._internal|onnx|ao|_inductor\.\w+|include)\.")
DEFINITION = re.compile(r"^(?:(?:def|class) (\w+)|(\w+)\s*[:=])", re.MULTILINE)
IMPORT = re.compile(r"^ {0,8}from (?:\.|torch)\S* import (\([^)]*\)|.*)", re.MULTILINE)
# Modules whose public names another one takes with `import *`.
EXPORTED_BY = {
    "torch._C": "torch",
    "torch._C._VariableFunctions": "torch",
    "torch.functional": "torch",
    "torch.nn.modules": "torch.nn",
    "torch.distributed.distributed_c10d": "torch.distributed",
}
CLASS = re.compile(r"^class (\w+).*\n((?:(?: .*)?\n)*)", re.MULTILINE)
ATTRIBUTE = re.compile(r"^    (?:def )?(\w+)[:(]", re.MULTILINE)


def python_names(module: str, text: str, is_package: bool) -> set[str]:
    names = {first or second for first, second in DEFINITION.findall(text)}
    if is_package or module.count(".") == 1:  # deeper modules import only for their own use
        for imported in IMPORT.findall(re.sub("#.*", "", text)):
            names.update(re.findall(r"(\w+)\s*(?:[,)]|$)", imported))
    found = {module, *(f"{module}.{name}" for name in names)}
    if package := EXPORTED_BY.get(module):
        found |= {f"{package}.{name}" for name in names if not name.startswith("_")}
    if module == "torch._C":
        for name, body in CLASS.findall(text):
            found |= {f"{module}.{name}.{attribute}" for attribute in ATTRIBUTE.findall(body)}
    return found


def names_in(wheel: Path) -> set[str]:
    names: set[str] = set()
    with zipfile.ZipFile(wheel) as archive:
        for path in archive.namelist():
            if (header := HEADER.fullmatch(path)) and not INTERNAL_HEADER.match(header[1]):
                code = COMMENT.sub("", archive.read(path).decode(errors="replace"))
                names.update([header[1], *re.findall(r"\b[A-Za-z_]\w{2,}", code)])
            elif module := MODULE.fullmatch(path):
                name = module[1].replace("/", ".")
                if not INTERNAL_MODULE.match(name):
                    text = archive.read(path).decode(errors="replace")
                    names |= python_names(name, text, "__init__" in path)
    return names


def main(folder: str) -> None:
    wheels = {
        tuple(map(int, wheel.name.split("-")[1].split(".")[:2])): wheel
        for wheel in Path(folder).glob("torch-*.whl")
    }
    releases = [f"{major}.{minor}" for major, minor in sorted(wheels)]
    spans: dict[str, tuple[str, str]] = {}
    for release, key in zip(releases, sorted(wheels), strict=True):
        for name in names_in(wheels[key]):
            spans[name] = (spans.get(name, (release,))[0], release)
    whole = (releases[0], releases[-1])
    # A C++ name is stored without its namespace, so one that was always there proves nothing.
    rows = [
        f"{name} {first} {last}\n"
        for name, (first, last) in sorted(spans.items())
        if (first, last) != whole or "." in name
    ]
    text = f"{whole[0]} {whole[1]}\n{''.join(rows)}"
    filters = [{"id": lzma.FILTER_LZMA2, "preset": 9, "dict_size": 1 << 20}]
    TABLE.write_bytes(lzma.compress(text.encode(), filters=filters))


if __name__ == "__main__":
    main(sys.argv[1])
