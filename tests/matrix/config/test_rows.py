import re

import pytest

from extmatrix.matrix.config import make_cell, with_source
from extmatrix.model import Expectation, Extension, Source
from extmatrix.model.errors import InputError


def test_the_defaults_of_version_1_and_the_id(load):
    matrix = load("matrix: {torch: 2.11}")
    (cell,) = matrix.cells
    assert cell.id == cell.build_id == "ops-torch2.11-cudaauto-gcc12-py3.12-sm80_90ptx"
    axes = {"cuda": "auto", "python": "3.12", "compiler": "gcc-12", "arch": "8.0;9.0+PTX"}
    assert cell == make_cell(matrix.extensions["ops"], torch="2.11", **axes)


def test_every_extension_key(load):
    matrix = load("""
extensions:
  sort:
    git: https://example.org/sort.git
    ref: 1.10
    subdirectory: python/
    import: sort.ops
    requires: [scipy, "helper @ git+https://example.org/helper@v1"]
    env: {FORCE_CUDA: 1, LEVEL: 1.10}
    test: checks\\test_sort.py
    bench: false
    pytest_args: -k "not slow" -x
    timeout: 1h30m
    kernels: no
    route: CMake
    release: yes
    sanitize: true
matrix: {torch: 2.11}
platforms: [linux-x86_64, linux/arm64]
base_image: example.org/base:1
""")
    assert matrix.extensions["sort"] == Extension(
        "sort",
        Source("git", "https://example.org/sort.git", "1.10", "python"),
        "sort.ops",
        ("scipy", "helper @ git+https://example.org/helper@v1"),
        {"FORCE_CUDA": "1", "LEVEL": "1.10"},
        ("checks/test_sort.py",),
        "",
        ("-k", "not slow", "-x"),
        5400,
        kernels=False,
        route="cmake",
        release=True,
        sanitize=True,
    )
    assert matrix.platforms == ("linux-64", "linux-aarch64")
    assert matrix.base_image == "example.org/base:1"


def test_the_row_wins_over_the_extension_and_that_over_defaults(load):
    first, second = load("""
extensions: {ops: {path: ., env: {A: ext, B: ext}, requires: scipy, timeout: 5}}
defaults: {torch: 2.11, env: {A: default, C: default}, timeout: 1, test: checks}
matrix:
  - {}
  - {torch: 2.10, env: {B: row}, requires: [], test: false, timeout: 10m}
""").cells
    settings = [(e.env, e.requires, e.test, e.timeout) for e in (first.extension, second.extension)]
    assert settings == [
        ({"A": "ext", "B": "ext", "C": "default"}, ("scipy",), ("checks",), 5),
        ({"A": "ext", "B": "row", "C": "default"}, (), (), 600),
    ]


def test_equal_cells_merge_their_tiers(load):
    (cell,) = load("""
matrix:
  - {torch: 2.11, cuda: none, arch: ["7.5", "8.0"], tiers: quick}
  - {torch: 2.11, cuda: cpu, tiers: [nightly, quick], name: again}
""").cells
    assert cell.id == "ops-torch2.11-cpu-gcc12-py3.12"
    assert (cell.arch, cell.tiers) == ("none", ("quick", "nightly"))


@pytest.mark.parametrize("override", ["env: {A: 1}", "allow_failure: true", "image: base:1"])
def test_colliding_cells_need_a_name(load, refusal, override):
    text = "matrix:\n- {torch: 2.11}\n- {torch: [2.11, 2.10], " + override
    assert re.search(r"matrix.yaml:3: .* line 2 .* `name`", refusal(text + "}"))
    ids = [cell.id for cell in load(text + ", name: Other}").cells]
    assert ids == [ids[0], ids[0] + "-other", ids[0].replace("2.11", "2.10")]


def test_cells_share_a_build_only_when_it_is_the_same(load):
    a100, h100, other = load("""
matrix:
  - {torch: 2.11, gpu: [8.0, 9.0]}
  - {torch: 2.11, gpu: none, env: {FAST: 1}}
""").cells
    assert a100.id == f"{a100.build_id}-gpu8.0"
    assert a100.build_id == h100.build_id != other.build_id


def test_build_once_and_load_on_many(load):
    own, newer = load("matrix: {torch: [2.10, 2.11], build_torch: 2.10, gpu: 8.0}").cells
    assert own.built_with is None
    assert newer.id.startswith("ops-torch2.11-built2.10-")
    assert newer.built_with.torch == "2.10"
    assert newer.build_id == newer.built_with.id == newer.built_with.build_id == own.build_id


@pytest.mark.parametrize(
    ("keys", "provides"),
    [
        ("image: nvidia/cuda:11.8.0-devel-ubuntu22.04", "compiler cuda"),
        ("image: example.org/pytorch/pytorch:2.6.0-cuda12.4-cudnn9-devel", "compiler cuda torch"),
        ("image: pytorch/pytorch:2.6.0-cuda12.4-cudnn9-runtime", "torch"),
        ("image: example.org/nvidia/pytorch:25.06-py3", "compiler cuda torch"),
        ("image: nvidia/cuda:12.4.1-runtime-ubuntu22.04", ""),
        ("image: ours:1, image_provides: [torch, CUDA]", "cuda torch"),
    ],
)
def test_what_an_image_provides(load, keys, provides):
    assert load(f"matrix: {{torch: 2.6, {keys}}}").cells[0].image_provides == tuple(
        provides.split()
    )


def test_long_ids_stay_short_distinct_and_path_safe(load):
    archs = "5.0 5.2 6.0 6.1 7.0 7.5 8.0 8.6 8.9 9.0 9.0a 10.0 10.0a 12.0+PTX"
    row = f"torch: 2.17.0.dev20261224+cu132, arch: [{archs}, {archs} 12.1], gpu: 10.0"
    cells = load(f"""
extensions: {{{"e" * 64}: .}}
matrix: [{{{row}}}, {{{row}, timeout: 1, name: {"n" * 64}}}]
""").cells
    assert len({cell.id for cell in cells}) == 4
    assert all(re.fullmatch(r"[\w.-]{1,149}", cell.id) for cell in cells)


@pytest.mark.parametrize(
    ("entry", "excluded"),
    [
        ("torch: 2.1", "2.1"),
        ("torch: 2.10.0", "2.10"),
        ("torch: [2.1, latest]", "2.1 latest"),
        ('torch: ">=2.10,<=2.14"', "2.10 2.14.1"),
        ('torch: ">2.14"', "latest"),
        ("cuda: cu128", "2.10"),
        ("cuda: 12", "2.1 2.10"),
        ('compiler: "gcc<13", torch: 2.14', "2.14.1"),
        ("compiler: clang", ""),
        ("compiler: gcc=13", ""),
        ("extension: OPS, arch: 9.0+ptx 8.0, python: 3.*, torch: 2.1", "2.1"),
    ],
)
def test_exclude(load, entry, excluded):
    matrix = load(
        f"matrix: {{torch: [2.1, 2.10, 2.14.1, latest]}}\nexclude: [{{{entry}, reason: r}}]"
    )
    assert [(cell.torch, why) for cell, why in matrix.excluded] == [
        (t, "r") for t in excluded.split()
    ]
    assert len(matrix.cells) + len(matrix.excluded) == 4


def test_expect(load):
    old, new = load("""
matrix: {torch: [2.13, 2.14]}
expect:
  - {torch: ">=2.14", cause: cxx-standard, reason: fix pending}
  - {tests: "*half*"}
""").cells
    assert old.expect == (Expectation("test-failed", tests="*half*"),)
    assert new.expect == (Expectation("cxx-standard", "fix pending"), *old.expect)


@pytest.mark.parametrize(
    ("spec", "source"),
    [
        ("fork", Source("path", "work/fork")),
        ("ops=ops-1-py3-none-any.whl", Source("wheel", "work/ops-1-py3-none-any.whl")),
        ("ops==1.2", Source("pypi", "ops==1.2")),
        ("ops=other==1.2", Source("pypi", "other==1.2")),
        ("git+https://example.org/o@fix/a", Source("git", "https://example.org/o", "fix/a")),
        ("git@example.org:o.git", Source("git", "git@example.org:o.git")),
        (
            "git+ssh://git@example.org/o@v1#subdirectory=py",
            Source("git", "ssh://git@example.org/o", "v1", "py"),
        ),
    ],
)
def test_source_swaps_every_cell_and_keeps_ids(load, tmp_path, monkeypatch, spec, source):
    (tmp_path / "work/fork").mkdir(parents=True)
    (tmp_path / "work/ops-1-py3-none-any.whl").touch()
    monkeypatch.chdir(tmp_path / "work")
    matrix = load("matrix: {torch: 2.11, build_torch: 2.10, timeout: 7}")
    (cell,) = with_source(matrix, spec).cells
    assert cell.extension.source == cell.built_with.extension.source == source
    assert (cell.id, cell.extension.timeout) == (matrix.cells[0].id, 7)


@pytest.mark.parametrize(
    ("spec", "message"),
    [(".", "which extension"), ("c=.", "no extension"), ("a=absent", "no absent"), ("a=", "empty")],
)
def test_a_bad_source(load, spec, message):
    with pytest.raises(InputError, match=message):
        with_source(load("extensions: {a: ., b: .}\nmatrix: {torch: 2.11}"), spec)
