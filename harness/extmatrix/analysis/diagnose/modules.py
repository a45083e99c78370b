"""What a failed import means, from the module's name and from the file that imported it."""

import re
import sys
from itertools import pairwise

_COMPILED = re.compile(
    r"_(?:C|c|[a-z0-9]+_C)(?:_\w+)?|_(?:ext|backend|native|lib\w*|kernels?|ops|cuda|cpp)\w*|csrc"
    r"|\w+_(?:cuda|CUDA|gpu|cpu|ext|cpp|C|kernels?|plugin|backend|lib|ops?|pybind|native)"
    r"(?:_\w{1,8})?"
    r"|\w+_(?:backends|bindings?|extensions?|cu|cc|[23]D)|backend|fused_\w+|lib(?!rosa|cst|lzma)\w+"
    r"|\w+[a-z](?:Ops|Backend|Cuda|CUDA|Kernels?)|(?:[A-Z][a-z]+){3,}|[A-Z]{3,}v\d"
)
_COMPILED_MEMBER = re.compile(
    r"_C\w*|_(?:ext|backend|native)|csrc|lib\w+|\w+_(?:ext|cpp|C)|\w+_cuda(?:_[a-z]{1,8})?"
)
# Packages of this list have compiled-looking names or parts, but are nobody's torch extension.
_GENERAL = frozenset(
    {
        *sys.stdlib_module_names,
        *("distutils", "setuptools", "pkg_resources", "pip", "wheel", "packaging", "Cython"),
        *("_distutils_hack", "_cffi_backend", "typing_extensions", "google", "nvidia", "pytest"),
        *("numpy", "scipy", "pandas", "sklearn", "matplotlib", "cv2", "PIL", "yaml", "pydantic"),
        *("transformers", "diffusers", "huggingface_hub", "accelerate", "peft", "timm", "gradio"),
        *("tensorflow", "jax", "pytorch_lightning", "lightning", "torch"),
    }
)
_REPOSITORY_FOLDERS = frozenset(
    ("src", "csrc", "utils", "tools", "scripts", "tests", "examples", "benchmarks", "third_party")
)


def facts(module: str, member: str, importer: str) -> dict[str, str]:
    """`member` is what was wanted from the module, or empty if the module itself is missing."""
    package, dot, _ = module.partition(".")
    found = {"package": package}
    folders = re.split(r"[\\/]+", importer)[:-1]
    installed = "site-packages" in folders or "dist-packages" in folders
    if {("site-packages", package), ("dist-packages", package)} & set(pairwise(folders)):
        found["imported_by_itself"] = ""
    if package in _GENERAL:
        return found
    found["extension_package"] = ""
    last = module.rpartition(".")[2]
    just_built = importer.endswith("cpp_extension.py")
    if member:
        # Inside a compiled module, scan_cuda is a function.
        if _COMPILED_MEMBER.fullmatch(member) and not _COMPILED.fullmatch(last):
            found["compiled"] = f"{module}.{member}"
    elif _COMPILED.fullmatch(last) or last.startswith("_") or (just_built and not dot):
        found["compiled"] = module
    if (dot or member) and package in folders and not installed:
        found["source_folder"] = importer[: importer.rindex(package) + len(package)]
        if not member:
            found["compiled"] = module
    if package in _REPOSITORY_FOLDERS:
        del found["extension_package"]
        if installed:
            found["repository_folder"] = ""
    elif dot and not member:
        found["submodule"] = ""
    return found
