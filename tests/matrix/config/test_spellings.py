import codecs

import pytest
from hypothesis import given
from hypothesis import strategies as st

from extmatrix.matrix.config import make_cell
from extmatrix.model import Extension, Source
from extmatrix.model.errors import InputError

OPS = Extension("ops", Source("path", "."))
AXES = {"python": "3.12", "torch": "2.11", "cuda": "13.0", "compiler": "gcc-13", "arch": "8.0"}
CLEAN = """\
extensions:
  ops: {path: src/ops}
matrix:
  - {torch: 2.10, python: 3.10, cuda: 12.8}  # café
"""


@pytest.mark.parametrize(
    ("axis", "value", "spellings"),
    [
        ("torch", "2.10", ["2.10", "v2.10", "torch==2.10", "2.10.*", "PyTorch 2.10", "“2.10”"]),
        ("torch", "2.11.0+cu128", ["2.11.0+CU128", "2.11.0 + cu128"]),
        ("torch", "2.17.0.dev20261224", ["2.17.0.dev20261224"]),
        ("torch", "nightly", ["Nightly"]),
        ("cuda", "12.1", ["cu121", "CU121", "CUDA 12.1", "cuda-12.1", "12.1.1", "121"]),
        ("cuda", "none", ["None", "cpu", "false"]),
        ("python", "3.10", ["py310", "cp310", "Python 3.10", "3.10.14"]),
        ("python", "3.13t", ["3.13T", "cp313t"]),
        ("compiler", "gcc-13", ["gcc13", "g++ 13", "G++-13", "GCC 13.2", "gcc@13", "gcc\u201313"]),
        ("compiler", "clang-18", ["clang++-18", "Clang18", "llvm 18"]),
        ("arch", "8.0;9.0+PTX", ["8.0, 9.0+ptx", "9.0 +PTX 8.0", "sm_80 sm_90 compute_90"]),
        ("arch", "8.0;9.0+PTX", ["80;90+PTX;", "8.0; 9.0; 9.0+PTX", "80-real;90-virtual"]),
        ("arch", "9.0;9.0a;10.0", ["10.0 SM_90A 9.0"]),
        ("arch", "7.5;Ada;Ampere", ["ampere+ptx, Ada Lovelace, 7.5"]),
        ("gpu", "8.0", ["sm_80", "80", "A100"]),
    ],
)
def test_spellings_give_one_cell(axis, value, spellings):
    clean = make_cell(OPS, **{**AXES, axis: value})
    assert getattr(clean, axis) == value
    assert [make_cell(OPS, **{**AXES, axis: text}) for text in spellings] == [clean] * len(
        spellings
    )


@pytest.mark.parametrize(
    ("axis", "text", "advice"),
    [
        ("torch", "nighty", "`nightly`"),
        ("torch", ">=2.6", "lists its versions"),
        ("torch", "2", "Write 2.11"),
        ("cuda", "12", "12.0"),
        ("python", "3", "3.12"),
        ("compiler", "gcc", "major version"),
        ("compiler", "msvc-19", "gcc-13"),
        ("arch", "12", "Write 8.0"),
        ("arch", "amper", "`ampere`"),
        ("arch", "H100", "`9.0`"),
        ("arch", "native", "list the architectures"),
        ("arch", "none", "cuda: none"),
        ("gpu", "big", "8.0"),
    ],
)
def test_an_ambiguous_value_is_refused_with_advice(axis, text, advice):
    with pytest.raises(InputError, match=advice):
        make_cell(OPS, **{**AXES, axis: text})


@pytest.mark.parametrize(
    "data",
    [
        codecs.BOM_UTF8 + CLEAN.encode(),
        CLEAN.replace("\n", "\r\n").encode("utf-16"),
        CLEAN.encode("utf-16-be"),
        CLEAN.replace("\n", "\r").encode("cp1252"),
        CLEAN.replace(" ", "\u00a0").encode(),
        f"---\n{CLEAN}---\n".encode(),
        CLEAN.replace("src/ops", ".\\src\\ops\\").encode(),
        CLEAN.replace("matrix", "Matrix").replace("torch", "TORCH").encode(),
    ],
)
def test_a_file_as_editors_save_it(load, data):
    (cell,) = load(data).cells
    assert (cell.torch, cell.python, cell.extension.source.location) == ("2.10", "3.10", "src/ops")


def test_anchors_and_merges(load):
    matrix = load("""
x-base: &base {torch: 2.10, compiler: &gcc gcc-13, python: 3.11}
matrix:
  - *base
  - {<<: *base, Python: 3.13}
  - {<<: [{torch: 2.8}, *base], compiler: [*gcc]}
""")
    assert [(c.torch, c.python) for c in matrix.cells] == [
        ("2.10", "3.11"),
        ("2.10", "3.13"),
        ("2.8", "3.11"),
    ]


def test_commas_make_a_list_except_in_an_arch_list(load):
    cells = load("matrix:\n  torch: 2.8, 2.10\n  arch: 8.0, 9.0\n  tiers: Quick, full").cells
    assert [(c.torch, c.arch, c.tiers) for c in cells] == [
        (torch, "8.0;9.0", ("quick", "full")) for torch in ("2.8", "2.10")
    ]


@given(st.sampled_from([*AXES, "gpu"]), st.text("0123456789.+;,- _tcugsmPTXaf²", max_size=12))
def test_any_text_is_refused_or_has_a_stable_spelling(axis, text):
    try:
        cell = make_cell(OPS, **{**AXES, axis: text})
    except InputError:
        return
    assert make_cell(OPS, **{**AXES, axis: getattr(cell, axis)}) == cell
