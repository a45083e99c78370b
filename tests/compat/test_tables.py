import pytest

from extmatrix import compat
from extmatrix.compat.toolkits import TOOLKITS
from extmatrix.model import Arch, ArchList


@pytest.mark.parametrize(
    ("code", "gpu", "kind"),
    [
        ("8.0", "8.9", "cubin"),
        ("8.6", "8.0", None),
        ("8.0", "9.0", None),
        ("8.0+PTX", "12.0", "ptx"),
        ("8.0+PTX;9.0", "9.0", "cubin"),
        ("9.0+PTX", "8.9", None),
        ("9.0a+PTX", "9.0", "cubin"),
        ("9.0a+PTX", "10.0", None),
        ("10.0a", "10.3", None),
        ("10.0f", "10.3", "cubin"),
        ("10.0f+PTX", "12.0", None),
        ("10.0", "12.0", None),
        ("8.0", "8.7", None),
        ("8.7", "8.9", None),
        ("8.0+PTX", "8.7", "ptx"),
        ("10.1", "11.0", "cubin"),
    ],
)
def test_which_gpu_runs_which_code(code, gpu, kind):
    assert compat.code_kind(ArchList.parse(code), Arch.parse(gpu)) == kind


GPUS = {
    "3.0": "Quadro K4200, GeForce GTX 680",
    "3.5": "Tesla K40c, Tesla K20Xm, GeForce GTX TITAN Black, GeForce GTX 780 Ti",
    "3.7": "Tesla K80",
    "5.0": "GeForce GTX 750 Ti, GeForce 940MX, GeForce GTX 960M, Quadro K2200, Quadro M2000M",
    "5.2": "GeForce GTX TITAN X, Tesla M60, GeForce GTX 970, Quadro M2000",
    "5.3": "NVIDIA Tegra X1, Jetson Nano",
    "6.0": "Tesla P100-PCIE-16GB, Quadro GP100",
    "6.1": "GeForce GTX 1080Ti, TITAN X (Pascal), TITAN Xp, Tesla P40, Quadro P5000, GeForce MX150",
    "7.0": "Tesla V100-SXM2-32GB, Tesla V100S-PCIE-32GB, TITAN V, Quadro GV100",
    "7.2": "Xavier",
    "7.5": "Tesla T4, Quadro RTX 6000, GeForce GTX 1660 SUPER, TITAN RTX, NVIDIA T1000 8GB",
    "8.0": "NVIDIA A100-SXM4-80GB, NVIDIA A800 80GB PCIe, NVIDIA A30, GRID A100D-40C",
    "8.6": "NVIDIA A10G, NVIDIA A40, RTX A6000, RTX A1000 Laptop GPU, RTX 3050 Ti, RTX 2050",
    "8.7": "Orin (nvgpu), Jetson Orin Nano",
    "8.9": "NVIDIA L40S, RTX 6000 Ada Generation, GeForce RTX 4090 D, NVIDIA L20, rtx4070ti",
    "9.0": "NVIDIA H100 80GB HBM3, NVIDIA GH200 480GB, NVIDIA H20, NVIDIA H800",
    "10.0": "NVIDIA GB200",
    "10.3": "NVIDIA B300 SXM6 AC",
    "11.0": "NVIDIA Thor",
    "12.0": "NVIDIA GeForce RTX 5070 Ti, NVIDIA RTX PRO 6000 Blackwell Server Edition",
    "12.1": "NVIDIA GB10",
    "None": "AMD Instinct MI300X, Intel Arc A30M, Could not collect, ",
}


@pytest.mark.parametrize("arch", GPUS)
def test_gpu_names(arch):
    names = GPUS[arch].split(", ")
    assert {name: str(compat.gpu_arch(name)) for name in names} == dict.fromkeys(names, arch)


def test_the_common_gpus_agree_with_their_names():
    assert all(compat.gpu_arch(name) == arch for name, arch in compat.COMMON_GPUS)


def test_the_tables_are_ordered_and_complete():
    for versions in (compat.TORCH_VERSIONS, compat.CUDA_VERSIONS):
        assert list(versions) == sorted(set(versions), key=compat.minor)
    for family in ("gcc", "clang"):  # certain_compiler_limit relies on this
        limits = [row.limit(family) for row in TOOLKITS]
        assert limits == sorted(limits)
    for row in compat.RELEASES:
        assert row.pypi in row.builds
        assert compat.wheel_archs(row.version, row.pypi)
        assert {compat.cuda_of_build(build) for build in row.builds} <= {*compat.CUDA_VERSIONS}


def test_facts_that_change_within_a_series():
    has_volta = [
        Arch(7, 0) in compat.wheel_archs(v, "cu128").cubins for v in ("2.7", "2.8", "2.11")
    ]
    assert has_volta == [False, True, False]
    assert [compat.cxx11_abi("2.6.0", build) for build in ("cu124", "cu126")] == [False, True]
    assert [compat.cxx_standard(v) for v in ("2.0", "2.13", "2.14.1", "2.17")] == [14, 17, 20, 20]
    assert [compat.pypi_build(v, "linux-aarch64") for v in ("2.10", "2.11")] == ["cpu", "cu130"]
    assert (compat.min_driver("13.2"), compat.ptx_driver("13.2")) == ("580", "595")


def test_an_unknown_version_has_no_facts():
    assert compat.pypi_build("latest") is compat.wheel_archs("3.0", "cu140") is None
    assert compat.max_compiler("14.0", "gcc") is compat.min_driver("none") is None
    assert compat.torch_builds("2.99") == ()
