"""What only a GPU can show. Run with `pytest tests/run/gpu --gpu local`, or `--gpu host`."""

import pytest

from extmatrix.system import machine
from support import cells
from support.cells import CUDA, step, tiny, verdict

pytestmark = pytest.mark.gpu

TEST = "tests/test_tiny.py"
FILLS = """
import tiny, torch
def test_fill():
    assert tiny.fill(torch.zeros(8, device="cuda")).tolist() == [42] * 8
"""
UNCHECKED = "import tiny, torch\ndef test_fill():\n    tiny.fill(torch.zeros(8, device='cuda'))\n"
TORCH_ONLY = "import torch\ndef test_sum():\n    assert torch.ones(8, device='cuda').sum() == 8\n"
PROFILES = f"""
import torch
def test_own_profiler():
    with torch.profiler.profile() as profile:
        torch.ones(8, device="cuda").sum()
    assert profile.key_averages()
{FILLS}"""
# tiny launches on the default stream, so its kernel escapes a graph capture.
BENCH = """
import tiny, torch
def bench_escapes(device):
    out = torch.zeros(8, device=device)
    return lambda: tiny.fill(out).add_(1)
def bench_syncs(device):
    out = torch.zeros(8, device=device)
    return lambda: out.sum().item()
def bench_captured(device):
    out = torch.zeros(8, device=device)
    return lambda: out.add_(1)
"""
KERNEL = (cells.FIXTURES / "tiny/kernel.cu").read_text()
ONE_TOO_FAR = KERNEL.replace("threadIdx.x < count", "threadIdx.x <= count")


@pytest.fixture(scope="module")
def runs(request, tmp_path_factory):
    backend, folder = request.config.getoption("--gpu"), tmp_path_factory.mktemp("gpu")
    (gpu, *_) = machine.gpus()
    own = {**CUDA, "arch": str(gpu.arch)}
    other = {**CUDA, "arch": "8.0" if gpu.arch.major != 8 else "9.0"}
    cases = {
        "runs": (own, {TEST: FILLS, "bench.py": BENCH}),
        "profiles": (own, {TEST: PROFILES}),
        "torch_only": (own, {TEST: TORCH_ONLY}),
        "other_arch": (other, {TEST: FILLS}),
        "forced": (other, {TEST: UNCHECKED}),
        "clean": ({**own, "sanitize": True}, {TEST: FILLS}),
        "overruns": ({**own, "sanitize": True}, {TEST: FILLS, "kernel.cu": ONE_TOO_FAR}),
    }
    for name, (_, files) in cases.items():
        tiny(folder / name, files)
    rows = [
        {"extension": name, "tiers": "forced" if name == "forced" else "plain", **row}
        for name, (row, _) in cases.items()
    ]
    cells.project(folder, {name: {} for name in cases}, rows, lock=backend != "host")
    plain = cells.run(folder, "--backend", backend, "--tier", "plain")
    options = ("--backend", backend, "--tier", "forced", "--force", "--require-gpu")
    return plain.by_extension | cells.run(folder, *options, out="forced", expect=1).by_extension


@pytest.mark.parametrize(
    ("name", "expected"),
    {
        "runs": ("passed", None),
        "profiles": ("passed", None),
        "torch_only": ("built", "no-kernel-ran"),
        "other_arch": ("built", "no-gpu"),
        "forced": ("built", "no-kernel-ran"),
        "clean": ("passed", None),
        "overruns": ("failed", "illegal-memory-access"),
    }.items(),
)
def test_verdict(runs, name, expected):
    assert verdict(runs[name]) == expected


def test_the_kernel_that_was_seen_is_named(runs):
    assert runs["runs"]["observed"]["kernels_seen"] == ["(anonymous namespace)::fill(float*, int)"]


def test_a_graph_is_used_only_when_it_holds_every_kernel(runs):
    modes = {timing["name"]: timing["mode"] for timing in runs["runs"]["timings"]}
    assert modes == {"escapes": "events", "syncs": "events", "captured": "graph"}


def test_the_sanitizer_finds_what_the_tests_miss(runs):
    assert step(runs["overruns"], "test")["status"] == "passed"
    assert "Invalid __global__ write" in runs["overruns"]["findings"][0]["message"]
