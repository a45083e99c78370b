"""Kernel facts, against the real nvcc, cuobjdump and occupancy calculator."""

import re
import shutil
import subprocess
import zipfile
from contextlib import ExitStack
from itertools import product

import pytest

from extmatrix.analysis.audit import Target, judge, read
from extmatrix.compat.occupancy import LIMITS, occupancy
from extmatrix.model import Arch
from extmatrix.model.kernel_code import kernels_of
from extmatrix.reports.compare import compare_runs
from reports.render.samples import cell, run
from support import DATA, FIXTURES, ROOT, extmatrix
from support.parts import installed_part

pytestmark = pytest.mark.real
TORCH_OF = {"12.4": "2.6", "13.0": "2.11"}
USAGE = re.compile(
    r"arch = sm_(\w+)|Function (\S+):\s+REG:(\d+) STACK:(\w+) SHARED:(\d+) .*CONSTANT\[0\]"
)


@pytest.fixture(scope="module")
def toolkit():
    with ExitStack() as stack:
        yield lambda cuda: stack.enter_context(installed_part("toolkit", TORCH_OF[cuda], cuda))


def build(toolkit, folder, *flags, archs=(80,)):
    folder.mkdir()
    shutil.copy(FIXTURES / "kernels/resources.cu", folder)
    targets = [f"-gencode=arch=compute_{arch},code=sm_{arch}" for arch in archs]
    options = ["-shared", "-Xcompiler=-fPIC", "--cudart=none", "--cudadevrt=none", *targets, *flags]
    nvcc = [toolkit / "bin/nvcc", "-ccbin=g++", *options, folder / "resources.cu", "-o", "k.so"]
    subprocess.run(nvcc, cwd=folder, check=True)
    return folder / "k.so"


def assert_agrees_with_cuobjdump(toolkit, file):
    text = subprocess.check_output([toolkit / "bin/cuobjdump", "-res-usage", file], text=True)
    theirs, arch = set(), None
    for new_arch, name, registers, stack, shared in USAGE.findall(text):
        arch = Arch.parse(new_arch) if new_arch else arch
        if name:
            stack = None if stack == "UNKNOWN" else int(stack)
            theirs.add((name, arch, int(registers), stack, int(shared)))
    ours = {
        (name, arch, code.registers, code.stack_bytes, code.shared_bytes)
        for fatbin in read([file]).binaries[0].fatbins
        for name, arch, code in fatbin.machine_code
    }
    assert ours == theirs
    assert ours


@pytest.mark.parametrize(
    ("cuda", "flags", "archs"),
    [
        ("12.4", ["-DSPILL"], (60, 90)),
        ("12.4", ["-rdc=true"], (80,)),
        ("13.0", ["-DSPILL"], (80, 100)),
        ("13.0", ["-rdc=true"], (90,)),
    ],
)
def test_registers_stack_and_shared_memory_are_cuobjdumps(toolkit, tmp_path, cuda, flags, archs):
    file = build(toolkit(cuda), tmp_path / "build", *flags, archs=archs)
    assert_agrees_with_cuobjdump(toolkit(cuda), file)


@pytest.mark.parametrize("cuda", TORCH_OF)
def test_the_kernels_of_every_sample_agree(toolkit, tmp_path, cuda):
    sources = sorted(ROOT.glob("extensions/**/*.cu"))
    assert sources
    nvcc = [toolkit(cuda) / "bin/nvcc", "-ccbin=g++", "-shared", "-Xcompiler=-fPIC", "-arch=sm_90"]
    for source in sources:
        subprocess.run([*nvcc, "--cudart=none", source, "-o", "k.so"], cwd=tmp_path, check=True)
        assert_agrees_with_cuobjdump(toolkit(cuda), tmp_path / "k.so")


def test_the_recorded_builds_of_the_samples_agree_too(toolkit, tmp_path):
    bundles = DATA / "gpu-run/from-bundles/bundles"
    for number, wheel in enumerate(bundles.rglob("*.whl")):
        with zipfile.ZipFile(wheel) as archive:
            archive.extractall(tmp_path / str(number))
    files = [*tmp_path.rglob("*.so"), *bundles.rglob("*.so")]
    assert files
    for file in files:
        assert_agrees_with_cuobjdump(toolkit("13.0"), file)


def result(file):
    return run(cell(audit=judge(read([file]), Target()).to_json()))


@pytest.mark.parametrize(("cuda", "flags"), [("12.4", []), ("13.0", ["-rdc=true"])])
def test_a_rebuild_flags_nothing_and_a_planted_spill_is_flagged(toolkit, tmp_path, cuda, flags):
    first, again, spilt = (
        result(build(toolkit(cuda), tmp_path / name, *flags, *more))
        for name, more in (("first", []), ("again", []), ("spilt", ["-DSPILL"]))
    )
    assert [name for name, _ in kernels_of(first.cells[0].audit)] == [
        "(anonymous namespace)::indexed(int*)",
        "heavy(float*)",
        "recursive(int*)",
        "tiled(float*)",
    ]
    assert compare_runs(first, again).kernels == ()
    changes = [(change.kind, change.kernel) for change in compare_runs(first, spilt).kernels]
    assert changes == [("spill", "heavy(float*)"), ("changed", "heavy(float*)")]


def test_the_command_lists_kernels():
    file = DATA / "binaries/cu13.so"
    shown = extmatrix("audit", file, "--kernels", expect=0).stdout
    assert re.search(r"^9\.0 +8 +0 +0 +256 +100% +hidden\(int\*\)$", shown, re.M)


def test_occupancy_is_that_of_nvidias_calculator(toolkit, tmp_path):
    source, program = FIXTURES / "kernels/occupancy.cpp", tmp_path / "occupancy"
    subprocess.run(["g++", f"-I{toolkit('13.0')}/include", source, "-o", program], check=True)
    cases = list(product(LIMITS, (8, 33, 64, 65, 130, 255), (0, 5000, 33000), (32, 96, 256)))
    lines = (
        f"{arch[0]} {arch[1]} {LIMITS[arch].warps * 32} {LIMITS[arch].shared_kb * 1024} "
        f"{registers} {shared} {block}"
        for arch, registers, shared, block in cases
    )
    answers = subprocess.check_output([program], input="\n".join(lines), text=True).split()
    for (arch, registers, shared, block), blocks in zip(cases, answers, strict=True):
        in_cubin = shared + 1024 if shared and arch >= (9, 0) else shared
        expected = int(blocks) * (block // 32) / LIMITS[arch].warps
        assert occupancy(Arch(*arch), registers, in_cubin, block) == expected, (arch, registers)
