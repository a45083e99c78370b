import shutil
from dataclasses import replace

import pytest

from extmatrix.analysis.audit import Binary, Facts, Target, judge, read, torch_target
from extmatrix.model import CAUSES
from extmatrix.model.errors import MachineError
from support import DATA

BINARIES = DATA / "binaries"
SET_DEVICE = "_ZN3c104cuda9SetDeviceEi"


def facts(*names):
    return read([BINARIES / name for name in names])


def against(torch):
    return Target(library_dirs=(BINARIES / torch,))


def causes(audit):
    assert all(finding.cause in CAUSES for finding in audit.findings)
    return [f"{finding.severity} {finding.cause}" for finding in audit.findings]


def gpus(audit):
    return {gpu.name: (gpu.via, gpu.driver) for gpu in audit.gpus if gpu.runs}


@pytest.mark.parametrize(
    ("name", "arch", "expected"),
    [
        ("cu13.so", "8.0;9.0+PTX", []),
        ("cu13.so", None, []),
        ("cu13.so", "project", ["info arch-overridden"]),
        ("cu13.so", "7.5;8.0;9.0+PTX", ["error arch-missing"]),
        ("cu13.so", "8.0;8.6;9.0+PTX", ["warning arch-missing"]),
        ("cu13.so", "8.0;9.0+PTX;12.0", ["warning arch-missing"]),
        ("cu13.so", "8.0+PTX;9.0+PTX", ["warning arch-missing"]),
        ("cu13.so", "8.0;9.0", ["warning arch-overridden"]),
        ("cu13.so", "8.0;Hopper", []),
        ("cu13_ptx.so", "8.0+PTX", ["warning arch-missing"]),
        ("cu13_rdc.so", "8.0+PTX", []),
        ("cu13_many.so", "7.5", []),
        ("cu13_many.so", "8.0", ["error arch-missing", "warning arch-overridden"]),
        ("cu12_lz4.so", "7.5;9.0a+PTX", []),
        ("cu12_lz4.so", "7.5;9.0a+PTX;10.0", ["error arch-missing"]),
        ("cu13_empty.so", "8.0", ["error cpu-only-build"]),
        ("libsibling.so", "8.0", ["error cpu-only-build"]),
    ],
)
def test_arch_list(name, arch, expected):
    assert causes(judge(facts(name), Target(arch, expects_kernels=True))) == expected


def test_a_wheel_with_no_binary(make_wheel):
    empty = read([make_wheel({"pkg/__init__.py": b""}, tag="py3-none-any")])
    (finding,) = judge(empty, Target("8.0", expects_kernels=True)).findings
    assert finding.cause == "cpu-only-build"
    assert "FORCE_CUDA" in finding.fix
    assert "kernels: false" in finding.fix
    assert causes(judge(empty, Target("8.0"))) == []


def test_a_good_binary_does_not_hide_a_bad_one():
    audit = judge(facts("cu13.so", "cu13_rdc.so", "cu13_many.so", "libsibling.so"), Target("8.0"))
    (error,) = [finding for finding in audit.findings if finding.severity == "error"]
    assert error.message.startswith("cu13_many.so has no code that runs on 8.0.")
    assert gpus(audit) == {}


def test_one_file_of_a_binary_lacks_an_arch():
    old, new = facts("cu13_many.so", "cu13.so").binaries
    mixed = Facts((replace(new, fatbins=(old.fatbins[1], *new.fatbins)),))
    audit = judge(mixed, Target("7.5;8.0;9.0+PTX"))
    assert causes(audit) == ["warning arch-missing"] * 3
    assert "1 of the 2 CUDA files" in audit.findings[1].message
    assert "with second" in audit.findings[1].message
    assert next(gpu.note for gpu in audit.gpus if gpu.name == "A100").startswith("1 of 2")


@pytest.mark.parametrize(
    ("target", "expected"),
    [
        (Target(cuda="12.4", torch="2.8", torch_build="cu128"), []),
        (Target(cuda="12.8"), ["warning cuda-version-mismatch"]),
        (Target(torch="2.11+cu130"), ["warning cuda-version-mismatch"]),
    ],
)
def test_the_toolkit_that_made_the_code(target, expected):
    assert causes(judge(facts("cu12.so"), target)) == expected


def test_gpus_need_both_the_binary_and_torch():
    alone = gpus(judge(facts("cu12.so"), Target()))
    assert "T4" not in alone
    assert alone["A10"] == ("cubin", "525.60.13")
    assert alone["B200"] == ("ptx", "570.26")  # the first driver for that GPU, not for CUDA 12.4
    assert "B200" not in gpus(judge(facts("cu12.so"), Target(torch="2.6")))
    assert "B200" in gpus(judge(facts("cu12.so"), Target(torch="2.8")))
    assert gpus(judge(facts("cu12.so"), Target(torch="2.8+cpu"))) == {}


def test_ptx_needs_its_own_toolkits_driver():
    assert gpus(judge(facts("cu12_ptx.so"), Target()))["V100"] == ("ptx", "550.54.14")


def test_specific_and_family_targets():
    assert set(gpus(judge(facts("cu13_zstd.so"), Target()))) == {
        "H100",
        "H200",
        "B200",
        "B300",
        "RTX 5090",
    }


@pytest.mark.parametrize(
    ("requirement", "torch", "build"),
    [
        ("torch==2.11.0", "2.11.0", "cu126"),
        ("Torch (==2.8.*)", "2.8", "cu128"),
        ("torch~=2.6.0", "2.6.0", "cu124"),
        ("torch==2.8.0+cu129", "2.8.0", "cu129"),
        ("torch~=2.6", None, None),
        ("torch>=2.6", None, None),
        ("torchvision==0.21.0", None, None),
        ("not a requirement", None, None),
    ],
)
def test_torch_comes_from_the_wheels_pin(requirement, torch, build):
    target = judge(replace(facts("cu12.so"), requires_dist=(requirement,)), Target()).target
    assert (target.torch, target.torch_build) == (torch, build)


def test_symbols_that_are_weak_or_in_a_sibling_are_not_missing():
    audit = judge(facts("module.so", "libsibling.so"), against("torch"))
    assert causes(audit) == []
    assert audit.skipped == ()


def test_a_symbol_that_torch_dropped():
    (finding,) = judge(facts("module.so", "libsibling.so"), against("torch_later")).findings
    assert (finding.cause, finding.severity) == ("torch-abi-mismatch", "error")
    assert "module.so needs c10::removed_later(int)" in finding.message


@pytest.mark.parametrize(
    ("module", "torch"),
    [
        ("module.so", "torch_old_abi"),
        ("module_old_abi.so", "torch"),
        ("module_old_abi.so", "torch_later"),
    ],
)
def test_the_other_string_abi(module, torch):
    audit = judge(facts(module, "libsibling.so"), against(torch))
    assert causes(audit)[0] == "error cxx11-abi-mismatch"
    assert "c10::warn(std::" in audit.findings[0].message


def test_a_library_that_was_not_read_may_hold_the_symbol():
    audit = judge(facts("module.so"), against("torch"))
    assert causes(audit) == ["warning torch-abi-mismatch", "warning library-missing"]
    assert "needs libsibling.so, which" in audit.findings[1].message


def test_libraries_of_the_cell_the_system_and_the_driver(tmp_path):
    (tmp_path / "libcudart.so.13").touch()
    needed = ("libcudart.so.13", "libcudart.so.12", "libcuda.so.1", "libm.so.6")
    binary = replace(facts("cu13.so").binaries[0], needed=needed)
    (finding,) = judge(
        Facts((binary,)), Target(library_dirs=(BINARIES / "torch", tmp_path))
    ).findings
    assert "needs libcudart.so.12, which" in finding.message


@pytest.mark.parametrize("folders", [(), (BINARIES / "absent",)])
def test_without_torch_nothing_is_missing_and_the_audit_says_so(folders):
    audit = judge(facts("module.so"), Target(library_dirs=folders))
    assert causes(audit) == []
    assert "no installed torch" in audit.skipped[0]
    assert audit.to_json()["binaries"][0]["missing_symbols"] is None


def test_a_damaged_torch_is_the_machines_fault(tmp_path):
    (tmp_path / "libtorch_cpu.so").write_bytes(b"\x7fELF")
    with pytest.raises(MachineError):
        judge(facts("module.so"), Target(library_dirs=(tmp_path,)))


def test_string_abi_by_the_table():
    assert causes(judge(facts("module.so"), Target(torch="2.6"))) == ["warning cxx11-abi-mismatch"]
    assert causes(judge(facts("module.so"), Target(torch="2.6+cu126"))) == []


@pytest.mark.parametrize(
    ("names", "cxx11", "stable"),
    [
        (["module.so"], True, False),
        (["module_old_abi.so"], False, False),
        (["stable_program"], None, True),
        (["stable_program", "module.so"], True, False),
        (["cu13.so"], None, None),
    ],
)
def test_abis(names, cxx11, stable):
    found = judge(facts(*names), Target()).to_json()
    assert (found["cxx11_abi"], found["stable_abi"]) == (cxx11, stable)


def test_a_stable_function_that_is_newer_than_torch():
    binary = replace(facts("stable_program").binaries[0], undefined=frozenset({"torch_from_blob"}))
    audit = judge(Facts((binary,)), against("torch"))
    assert causes(audit) == ["error torch-abi-mismatch"]
    assert "TORCH_TARGET_VERSION" in audit.findings[0].fix


def test_floors_and_compilers():
    found = judge(facts("module.so", "stable_program", "cu12.so", "cu13.so"), Target()).to_json()
    assert (found["glibc"], found["glibcxx"]) == ("2.34", "3.4.21")
    assert found["compilers"] == ["gcc 12.2.0", "nvcc 12.4", "nvcc 13.0.88"]


@pytest.mark.parametrize(
    ("platform", "warns"),
    [
        ("manylinux_2_28", True),
        ("manylinux2014", True),
        ("manylinux_2_34", False),
        ("linux", False),
    ],
)
def test_a_tag_that_promises_an_older_glibc(platform, warns, make_wheel):
    wheel = make_wheel({"pkg/tool": "stable_program"}, tag=f"py3-none-{platform}_x86_64")
    assert causes(judge(read([wheel]), Target())) == ["warning glibc-too-old"] * warns


def test_an_rpath_into_the_build_machine():
    (finding,) = judge(
        facts("module_old_abi.so"), Target(private_paths=("/home/builder",))
    ).findings
    assert (finding.cause, finding.severity) == ("rpath-leak", "warning")
    assert finding.message.endswith("looks for libraries in /home/builder/env/lib.")


def test_an_rpath_in_a_build_trees_program_is_normal():
    program = replace(facts("stable_program").binaries[0], rpaths=("/opt/libtorch/lib",))
    assert causes(judge(Facts((program,)), Target())) == ["info rpath-leak"]


def test_a_private_path_across_two_chunks(make_wheel):
    binary = (BINARIES / "libsibling.so").read_bytes().ljust((1 << 20) - 3, b"\0") + b"/my store/x"
    audit = judge(
        read([make_wheel({"x.so": binary})]), Target(private_paths=("/other", "/my store"))
    )
    assert causes(audit) == ["info not-reproducible"]
    assert "/my store" in audit.findings[0].message


@pytest.mark.parametrize("inside", ["", "site", "site/torch", "site/torch/lib"])
def test_an_installed_torch_describes_itself(inside, tmp_path):
    site = "lib/python3.12/site-packages"
    torch = tmp_path / site / "torch"
    shutil.copytree(BINARIES / "torch", torch / "lib")
    (torch / "version.py").write_text(
        "__version__ = '2.99.0+cu130'\ncuda: Optional[str] = '13.0'\n"
    )
    python = (BINARIES / "libsibling.so").read_bytes() + b"\0sm_\0sm_75 sm_90 compute_90\0"
    (torch / "lib/libtorch_python.so").write_bytes(python)
    (torch.parent / "nvidia/cu13/lib").mkdir(parents=True)

    target = torch_target(tmp_path / inside.replace("site", site))
    assert (target.torch, target.torch_build) == ("2.99.0", "cu130")
    assert target.library_dirs[:2] == (torch / "lib", torch.parent / "nvidia/cu13/lib")
    running = gpus(judge(facts("cu13.so"), target))
    assert "A100" not in running
    assert running["H100"] == ("cubin", "580")


def needing(*names):
    return Facts((Binary("op.so", undefined=frozenset(names)),))


def test_torch_versions_are_those_that_export_every_symbol_in_the_binarys_abi():
    def versions(*names, torch=None):
        return judge(needing(*names), Target(torch=torch)).to_json()["torch_versions"]

    assert versions(SET_DEVICE, "malloc") == ["2.1", "2.2"]
    assert versions(SET_DEVICE, "_ZN3c109not_thereEv") == []
    assert versions("_ZNK3c106Device3strEv")[-1] == "2.6"
    assert versions("_ZNK3c106Device3strB5cxx11Ev")[0] == "2.7"
    assert versions("_ZNK3c106Device3strB5cxx11Ev", torch="2.6+cu126")[0] == "2.6"


def test_a_version_alone_is_checked_by_the_table_unless_it_is_newer():
    (finding,) = judge(needing(SET_DEVICE), Target(torch="2.7")).findings
    assert (finding.cause, finding.severity) == ("torch-abi-mismatch", "warning")
    assert finding.message.startswith("op.so was built for torch 2.1 to 2.2; this is 2.7")
    for torch in ("2.2", "2.30+cu130"):
        assert causes(judge(needing(SET_DEVICE), Target(torch=torch))) == []
