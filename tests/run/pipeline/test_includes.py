"""The guess that orders the compile queue, and says who is worth waiting for."""

import pytest

from extmatrix.incell import includes
from support.cells import write


@pytest.mark.parametrize(
    ("header", "heavy", "toolkit"),
    [
        ("#include <vector>", False, False),
        ("#include <torch/extension.h>", True, False),
        ("  #  include <cuda_runtime_api.h>", False, True),
        ('#include "ATen/cuda/CUDAContext.h"', False, True),
        ('#include "cuda_ops.h"\n// #include <cuda.h>', False, False),  # itself, and a comment
    ],
)
def test_the_projects_own_headers_are_followed(tmp_path, header, heavy, toolkit):
    write(tmp_path, {"src/op.cpp": '#include "cuda_ops.h"\n', "include/cuda_ops.h": header})
    names = includes.foreign(f"{tmp_path}/src/op.cpp", [f"-I{tmp_path}/include"], str(tmp_path))
    assert (includes.is_heavy(names), includes.needs_toolkit(names)) == (heavy, toolkit)
