"""Wheels that are laid out like torch's, for the index on loopback."""

import io
import random
import zipfile


def torch_wheel(version, files=None, library_bytes=0):
    members = {
        "torch/__init__.py": "",
        "torch/bin/tool": random.Random(1).randbytes(library_bytes // 3),
        "torch/include/torch/version.h": f"// {version}\n",
        "torch/lib/libtorch.so": random.Random(2).randbytes(library_bytes),
        "torch/nn/__init__.pyi": "",
        **(files or {}),
    }
    data = io.BytesIO()
    with zipfile.ZipFile(data, "w") as archive:
        for name, content in members.items():
            archive.writestr(zipfile.ZipInfo(name), content)
    return f"torch-{version}-py3-none-any.whl", data.getvalue()
