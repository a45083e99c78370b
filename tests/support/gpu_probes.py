"""Small extensions that each need a GPU for their verdict, and the verdict that is right."""

from dataclasses import dataclass, field

from extmatrix.model import CaseResult
from support import cells

TEST = "tests/test_tiny.py"
KERNELS = """
#include <cassert>
#include "answer.h"
namespace {
__global__ void fill(float *out, int count) {
  if (threadIdx.x < count) out[threadIdx.x] = ANSWER;
}
__global__ void wild(float *out) { out[(1L << 38) + threadIdx.x] = 1; }
__global__ void wide(float *out) { out[0] = 1; }
__global__ void asserts(int count) { assert(count < 0); }
__global__ void copy(float *out, int count) { out[count + threadIdx.x] = out[threadIdx.x]; }
__global__ void add(float *out, int count) { if (threadIdx.x < count) out[threadIdx.x] += ANSWER; }
template <bool waits> __global__ void reverse(float *out) {
  __shared__ float held[256];
  held[threadIdx.x] = threadIdx.x;
  if (waits) __syncthreads();
  if (held[255 - threadIdx.x] < -1) out[0] = 0;
}
__global__ void meet(float *out, int count) {
  if (threadIdx.x <= count) out[0] = __shfl_sync((1u << count) - 1, 1.f, 0);
  if (threadIdx.x <= count) __syncwarp((1u << count) - 1);
}
}
extern "C" __global__ void twin(float *out) { out[0] = 1; }
#define EXPORT(name, ...) extern "C" int tiny_##name(float *out, int count, cudaStream_t stream) \\
  { __VA_ARGS__; return 0; }
EXPORT(fill, fill<<<1, 256, 0, stream>>>(out, count))
EXPORT(fill_on_default_stream, fill<<<1, 256>>>(out, count))
EXPORT(overrun, fill<<<1, 256, 0, stream>>>(out, count + 1))
EXPORT(underrun, fill<<<1, 256, 0, stream>>>(out - 1, count + 1))
EXPORT(fill_half, fill<<<1, 256, 0, stream>>>(out, count / 2))
EXPORT(copy_beyond, copy<<<1, 1, 0, stream>>>(out, count))
EXPORT(add, add<<<1, 256, 0, stream>>>(out, count))
EXPORT(race, reverse<false><<<1, 256, 0, stream>>>(out))
EXPORT(no_race, reverse<true><<<1, 256, 0, stream>>>(out))
EXPORT(bad_mask, meet<<<1, 32, 0, stream>>>(out, count))
EXPORT(wild, wild<<<1, 32, 0, stream>>>(out))
EXPORT(wide, wide<<<1, 4096, 0, stream>>>(out))
EXPORT(wide_checked, wide<<<1, 4096, 0, stream>>>(out); return cudaGetLastError())
EXPORT(asserts, asserts<<<1, 1, 0, stream>>>(count))
"""
PACKAGE = """
import ctypes, torch
from . import _C
library = ctypes.CDLL(_C.__file__)
def launch(name, out=None):
    out = torch.zeros(8, device="cuda") if out is None else out
    stream = ctypes.c_void_p(torch.cuda.current_stream().cuda_stream)
    if getattr(library, f"tiny_{name}")(ctypes.c_void_p(out.data_ptr()), out.numel(), stream):
        raise RuntimeError("the launch failed")
    return out
def into_empty(name):
    return launch(name, torch.empty(8, device="cuda"))
"""
IMPORTS = "import multiprocessing, subprocess, sys, pytest, torch\nfrom tiny import *\n"
FILLS = "assert launch('fill').tolist() == [42] * 8"
SCRIPT = f"from tiny import launch\n{FILLS}\n"
WILD_SCRIPT = f"{SCRIPT}out = launch('wild')\n"
BENCH = """
import os, torch
from tiny import launch
def bench_escapes(device):
    out = torch.zeros(8, device=device)
    return lambda: launch("fill_on_default_stream", out).add_(1)
def bench_syncs(device):
    out = torch.zeros(8, device=device)
    return lambda: out.sum().item()
def bench_captured(device):
    out = torch.zeros(8, device=device)
    print("watched:", "witness" in open("/proc/self/maps").read())
    return lambda: launch("fill", out)
"""
COMPARED_BENCH = """
import torch
from tiny import launch
def bench_same(device):
    out = torch.zeros(8, device=device)
    return lambda: launch("fill", out)
def reference_same(device):
    return lambda: torch.full([8], {}, device=device)
"""
WIDE_BENCH = "from tiny import launch\ndef bench_wide():\n    return lambda: launch('wide')\n"
PROFILES = """with torch.profiler.profile() as profile:
        launch('fill').sum().item()
    assert any('fill(float*' in event.key for event in profile.key_averages())"""
CAPTURES = """out, graph = torch.zeros(8, device='cuda'), torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        launch('fill', out)"""
FORKS = """child = multiprocessing.get_context('fork').Process(target=launch, args=['fill'])
    child.start(); child.join()
    assert child.exitcode == 0"""
CMAKE = """
cmake_minimum_required(VERSION 3.24)
project(probe CXX CUDA)
add_executable(probe main.cu)
"""
MAIN = """
#include "kernel.cu"
int main() {{ float *out; cudaMalloc(&out, 32); tiny_fill(out, 8, 0); return tiny_{}(out, 8, 0); }}
"""
# Takes CUPTI's one subscription as Python starts, as a system-wide profiler does.
OTHER_PROFILER = """
#define _GNU_SOURCE
#include <dlfcn.h>
#include <errno.h>
#include <string.h>
static void ignore(void) {}
__attribute__((constructor)) static void subscribe(void) {
  if (!strstr(program_invocation_short_name, "python")) return;
  void *handle, *cupti = dlopen(CUPTI, RTLD_NOW);
  ((int (*)(void **, void *, void *))dlsym(cupti, "cuptiSubscribe"))(&handle, ignore, 0);
}
"""
TRITON = """
import torch, triton, triton.language as tl
@triton.jit
def twin(out, at):
    tl.store(out + at, 1.0)
def by_triton(at=0):
    out = torch.zeros(8, device="cuda")
    twin[(1,)](out, at)
    return out[0].item()
"""
NVRTC = """
#include <Python.h>
#include <dlfcn.h>
#include <cuda.h>
#include <nvrtc.h>
#include <vector>
#define DRIVER(name) ((decltype(&name))dlsym(dlopen("libcuda.so.1", RTLD_LAZY), #name))
extern "C" int tiny_fill(float *out, int count, CUstream stream) {
  const char *source = "extern \\"C\\" __global__ void late(float *out) { out[threadIdx.x] = 42; }";
  nvrtcProgram program;
  size_t size;
  nvrtcCreateProgram(&program, source, "late.cu", 0, nullptr, nullptr);
  nvrtcCompileProgram(program, 0, nullptr);
  nvrtcGetPTXSize(program, &size);
  std::vector<char> ptx(size);
  nvrtcGetPTX(program, ptx.data());
  CUmodule module;
  CUfunction late;
  void *arguments[] = {&out};
  return DRIVER(cuModuleLoadData)(&module, ptx.data()) ||
         DRIVER(cuModuleGetFunction)(&late, module, "late") ||
         DRIVER(cuLaunchKernel)(late, 1, 1, 1, count, 1, 1, 0, stream, arguments, nullptr);
}
static PyModuleDef module = {PyModuleDef_HEAD_INIT, "_C", nullptr, -1, nullptr};
PyMODINIT_FUNC PyInit__C() { return PyModule_Create(&module); }
"""
WITHOUT_NVCC = """
from setuptools import setup
from torch.utils.cpp_extension import BuildExtension, CUDAExtension
extension = CUDAExtension("tiny._C", ["module.cpp"])
extension.libraries = {}
setup(name="tiny", version="1.0", packages=["tiny"], ext_modules=[extension],
      cmdclass=dict(build_ext=BuildExtension))
"""
BY_ARCH = """
__global__ void fill(float *out) {
#if __CUDA_ARCH__ >= 900
  out[threadIdx.x] = 42;
#else
  out[threadIdx.x] = 41;
#endif
}
extern "C" int tiny_fill(float *out, int count, cudaStream_t stream) {
  fill<<<1, count, 0, stream>>>(out);
  return 0;
}
"""
OTHER_GRAPH = """
    other = torch.cuda.CUDAGraph()
    with torch.cuda.graph(other):
        out.add_(1)
    other.replay()"""
# It takes CUPTI by the library's own handle, as torch's Cuspy does.
OWN_PROFILER = """import ctypes, re
    launch('fill')
    cupti = ctypes.CDLL(re.search(r'/\\S*libcupti\\S*', open('/proc/self/maps').read())[0])
    ignore, handle = ctypes.CFUNCTYPE(None)(lambda: None), ctypes.c_void_p()
    if cupti.cuptiSubscribe(ctypes.byref(handle), ignore, None) == 39:
        raise RuntimeError('CUPTI_ERROR_MULTIPLE_SUBSCRIBERS_NOT_SUPPORTED')"""
# The freed tensor leaves the right values where the output comes to lie.
LUCKY = """torch.full([8], 42.0, device='cuda')
    assert into_empty('{}').tolist() == [42] * 8"""
FAILS_ONCE = """import os
    first = not os.path.exists('seen')
    open('seen', 'w').close()
    assert not first"""
STATISTICS = "x = launch('fill'); assert torch.cuda.memory_allocated()"
# The second look then prefers another test, but has the time for this one.
SLOW_ONCE = """import os, time
    time.sleep(0 if os.path.exists('seen') else 3)
    open('seen', 'w').close()"""


def suite(**bodies):
    return {TEST: IMPORTS + "".join(f"def test_{n}():\n    {b}\n" for n, b in bodies.items())}


def in_child(code):
    return f"subprocess.run([sys.executable, '-c', {code!r}], check=True)"


@dataclass(frozen=True)
class Probe:
    verdict: tuple[str, str | None]
    files: dict[str, str | None]
    red: tuple[str, ...] = ()  # the ends of the names of the tests that are to blame
    settings: dict = field(default_factory=dict)
    shares_runtime: bool = True  # links torch's CUDA runtime, whose last error torch then reads
    other_arch: bool = False
    forced: bool = False
    arch: str = ""  # where it is not the GPU's own; such probes expect a 9.0 GPU
    notes: tuple[str, ...] = ()  # those of NOTES that it gets without failing


PASSED, FAULT = ("passed", None), ("failed", "illegal-memory-access")
REFUSED, NO_KERNEL = ("failed", "launch-refused"), ("built", "no-kernel-ran")
UNWRITTEN, RACE = ("failed", "uninitialized-memory"), ("failed", "data-race")
NOTES = ("default-stream", "arch-not-run", "result-differs", "kernels-not-checked")
NOT_CHECKED = ("kernels-not-checked",)
SANITIZED = {"sanitize": True, "kernel_checks": False}
XDIST = {"requires": ["pytest-xdist"], "pytest_args": ["-n", "2"]}
WILD_MIDDLE = suite(a=FILLS, wild="launch('wild')", b=FILLS, c=FILLS, d=FILLS)
WIDE_MIDDLE = suite(a=FILLS, wide="launch('wide')", b=FILLS)
RAISES = "with pytest.raises(RuntimeError):\n        "

PROBES = {
    "runs": Probe(PASSED, {**suite(a=FILLS), "bench.py": BENCH}),
    "bench_refused": Probe(
        ("failed", "bench-failed"), {**suite(a=FILLS), "bench.py": WIDE_BENCH}, shares_runtime=False
    ),
    "torch_only": Probe(NO_KERNEL, suite(a="assert torch.ones(8, device='cuda').sum() == 8")),
    "only_in_a_skip": Probe(NO_KERNEL, suite(a="launch('fill'); pytest.skip()", b="pass")),
    "also_in_a_skip": Probe(PASSED, suite(a="launch('fill'); pytest.skip()", b=FILLS)),
    "wild_last": Probe(FAULT, suite(a=FILLS, wild="launch('wild')"), ("test_wild",)),
    "wild_middle": Probe(FAULT, WILD_MIDDLE, ("test_wild",)),
    "refused": Probe(REFUSED, WIDE_MIDDLE, ("test_wide",)),
    "refused_static": Probe(REFUSED, WIDE_MIDDLE, ("test_wide",), shares_runtime=False),
    "refusal_expected": Probe(PASSED, suite(a=f"{RAISES}launch('wide_checked')", b=FILLS)),
    "assert_expected": Probe(PASSED, suite(a=f"{RAISES}launch('asserts').cpu()", b=FILLS)),
    "xdist": Probe(PASSED, suite(a=FILLS, b=FILLS), settings=XDIST),
    "xdist_wild": Probe(FAULT, WILD_MIDDLE, ("test_wild",), XDIST),
    "child": Probe(PASSED, suite(a=in_child(SCRIPT)), notes=NOT_CHECKED),
    "child_wild": Probe(FAULT, suite(wild=in_child(WILD_SCRIPT), b=FILLS), ("test_wild",)),
    "forks": Probe(PASSED, suite(a=FORKS), notes=NOT_CHECKED),
    "profiler": Probe(PASSED, suite(a=PROFILES, b=PROFILES)),
    "after_profiler": Probe(REFUSED, suite(a=PROFILES, wide="launch('wide')"), ("test_wide",)),
    "graph": Probe(PASSED, suite(a=f"{CAPTURES}\n    graph.replay()")),
    "graph_not_replayed": Probe(NO_KERNEL, suite(a=CAPTURES)),
    "script": Probe(PASSED, {TEST: SCRIPT}, settings={"test": TEST}),
    "script_wild": Probe(FAULT, {TEST: WILD_SCRIPT}, ("script",), {"test": TEST}),
    "command": Probe(
        PASSED,
        {"check.py": SCRIPT},
        settings={"test_command": "python check.py"},
        notes=NOT_CHECKED,
    ),
    "command_wild": Probe(
        FAULT, {"check.py": WILD_SCRIPT}, ("test_command",), {"test_command": "python check.py"}
    ),
    "cmake_wild": Probe(
        FAULT,
        {"CMakeLists.txt": CMAKE, "main.cu": MAIN.format("wild")},
        ("probe",),
        {"route": "cmake"},
    ),
    "cmake_refused": Probe(
        REFUSED,
        {"CMakeLists.txt": CMAKE, "main.cu": MAIN.format("wide")},
        ("probe",),
        {"route": "cmake"},
    ),
    "second_gpu": Probe(("built", "no-gpu"), suite(a=FILLS, b="torch.zeros(1, device='cuda:1')")),
    "two_devices": Probe(
        ("failed", "test-failed"), suite(a=FILLS, b="launch('fill') + torch.ones(8)"), ("test_b",)
    ),
    "many_gpus": Probe(("built", "no-gpu"), suite(a=FILLS), settings={"gpus": 16}),
    "blind": Probe(("built", "kernels-not-watched"), suite(a=FILLS)),
    "other_arch": Probe(("built", "no-gpu"), suite(a=FILLS), other_arch=True),
    "forced": Probe(
        ("failed", "no-kernel-image"),
        suite(a="launch('fill')"),
        ("test_a",),
        other_arch=True,
        forced=True,
    ),
    "sanitized": Probe(
        PASSED,
        suite(a=FILLS, graph=f"{CAPTURES}\n    graph.replay()", b="launch('no_race')"),
        settings=SANITIZED,
    ),
    "overruns": Probe(FAULT, suite(a="launch('overrun')"), settings=SANITIZED),
    "race": Probe(RACE, suite(a="launch('race')"), settings={"sanitize": ["racecheck"]}),
    "bad_mask": Probe(RACE, suite(a="launch('bad_mask')"), settings={"sanitize": ["synccheck"]}),
    "initcheck": Probe(
        UNWRITTEN, suite(a="into_empty('add')"), settings={"sanitize": ["initcheck"]}
    ),
    "past_the_end": Probe(FAULT, suite(a=FILLS, b="launch('overrun')"), shares_runtime=False),
    "before_the_start": Probe(FAULT, suite(a="x = torch.zeros(8).cuda(); launch('underrun')")),
    "script_past_the_end": Probe(
        FAULT, {TEST: f"{SCRIPT}launch('copy_beyond')\n"}, settings={"test": TEST}
    ),
    "others_past_the_end": Probe(
        PASSED,
        {
            **suite(a=f"from other import by_triton\n    {FILLS}; by_triton(8)"),
            "tests/other.py": TRITON,
        },
        notes=NOT_CHECKED,
    ),
    "not_looked_at": Probe(PASSED, suite(a="launch('overrun')"), settings={"kernel_checks": False}),
    "sum_into_empty": Probe(UNWRITTEN, suite(a="assert into_empty('add').tolist() == [42] * 8")),
    "half_written": Probe(UNWRITTEN, suite(a=LUCKY.format("fill_half"))),
    "all_written": Probe(PASSED, suite(a=LUCKY.format("fill"))),
    "empty_input": Probe(
        PASSED,
        suite(a=FILLS, b=f"x = torch.empty(8, device='cuda'); {FILLS}; assert x.equal(x + 0)"),
    ),
    "memory_statistics": Probe(PASSED, suite(a=STATISTICS), notes=NOT_CHECKED),
    "past_the_end_in_a_substitute": Probe(
        FAULT, suite(a=f"{SLOW_ONCE}; launch('overrun')", b=STATISTICS)
    ),
    "default_stream": Probe(
        PASSED, suite(a=FILLS.replace("fill", "fill_on_default_stream")), notes=("default-stream",)
    ),
    "asks_for_default_stream": Probe(
        PASSED, suite(a=f"with torch.cuda.stream(torch.cuda.default_stream()):\n        {FILLS}")
    ),
    "other_graph_replayed": Probe(NO_KERNEL, suite(a=CAPTURES + OTHER_GRAPH)),
    "namesake": Probe(
        NO_KERNEL, {**suite(a="from other import by_triton; by_triton()"), "tests/other.py": TRITON}
    ),
    "own_triton": Probe(
        PASSED,
        {
            **suite(a="assert by_triton() == 1"),
            "tiny/__init__.py": TRITON,
            "kernel.cu": None,
            "setup.py": WITHOUT_NVCC.format([]),
        },
    ),
    "nvrtc": Probe(
        PASSED,
        {
            **suite(a=FILLS),
            "module.cpp": NVRTC,
            "kernel.cu": None,
            "setup.py": WITHOUT_NVCC.format(["nvrtc"]),
        },
    ),
    "own_profiler": Probe(PASSED, suite(a=OWN_PROFILER, b=FILLS)),
    "by_arch": Probe(
        PASSED, {**suite(a=FILLS), "kernel.cu": BY_ARCH}, arch="8.0;9.0", notes=("arch-not-run",)
    ),
    "by_arch_as_ptx": Probe(
        ("failed", "test-failed"),
        {**suite(a=FILLS), "kernel.cu": BY_ARCH},
        ("test_a",),
        arch="8.0+PTX",
    ),
    "alike_on_each_arch": Probe(PASSED, suite(a=FILLS), arch="8.0;9.0"),
    "same_result": Probe(PASSED, {**suite(a=FILLS), "bench.py": COMPARED_BENCH.format(42.0)}),
    "other_result": Probe(
        PASSED,
        {**suite(a=FILLS), "bench.py": COMPARED_BENCH.format(41.0)},
        notes=("result-differs",),
    ),
    "flaky": Probe(("failed", "flaky"), suite(a=FILLS, b=FAILS_ONCE), ("test_b",)),
}


def write(folder, probe):
    cells.tiny(
        folder, {"kernel.cu": KERNELS, "tiny/__init__.py": PACKAGE, TEST: None, **probe.files}
    )
    if probe.shares_runtime:
        setup = folder / "setup.py"
        setup.write_text(setup.read_text().replace("cudart_static", "cudart"))


def blamed(cases):
    """The last part of the name of each test that the extension answers for."""
    red = (case["name"] for case in cases if CaseResult(**case).is_failure)
    return tuple(name.rpartition("::")[2] for name in red)


def notes(findings, probe):
    """On a busy machine, the second look at any probe may run out of time."""
    kept = (f for f in findings if probe.notes or "the time was up" not in f["message"])
    return tuple(finding["cause"] for finding in kept if finding["cause"] in NOTES)
