"""Loading what is installed, with a real loader and a stand-in for torch."""

import json
import shlex
import shutil
import sys
from pathlib import Path

import pytest
from elftools.elf.elffile import ELFFile

from extmatrix.model import CAUSES
from extmatrix.project.build_scripts import text_of
from extmatrix.triage.doctor import examine, remedy, trials
from extmatrix.triage.doctor.environment import Facts, Gpu
from extmatrix.triage.doctor.extensions import judge_extension, load_installed
from extmatrix.triage.doctor.interpreter import inspect_python
from extmatrix.triage.doctor.plans import variant_family
from support import DATA, extmatrix
from support.cells import write
from support.extensions import GONE, HIDDEN, environment, library, record

pytestmark = pytest.mark.real

LOADS = """
import ctypes, os
def load(name, **options):
    return ctypes.CDLL(os.path.join(__path__[0], name), **options)
def attempt(name):
    try:
        return load(name)
    except OSError:
        pass
"""
HIDES = "try:\n    from . import _C\nexcept ImportError:\n    pass\n"
AT_START = "__attribute__((constructor)) static void start(void) {{ {} }}"


def package(site, name, code="", **settings):
    write(site / name, {"__init__.py": LOADS + code})
    record(site, name, **settings)


def sound_ones(site, outside):
    library(site / "plain/_C.so", module=True)
    package(site, "plain", "from . import _C\nprint('noise\\n' * 100_000)")
    library(site / "lone.so", module=True)
    library(site / "lone.libs/libbundled.so", needs=None)
    record(site, "lone", info={"top_level.txt": "lone\nimagined\n"})
    for name, code in {"picks": "load('ops_cu130.so')", "late": "", "searches": ""}.items():
        library(site / name / "ops_cu124.so", GONE)
        library(site / name / "ops_cu130.so")
        searches = "attempt('ops_cu124.so') or attempt('ops_cu130.so')" * (name == "searches")
        package(site, name, code + searches)
    core = library(site / "sibling/libcore.so", code="char shared;")
    library(site / "sibling/by_name.so", links=[core])
    library(site / "sibling/by_symbol.so", code="extern char shared; void *p = &shared;")
    package(site, "sibling")
    other = library(outside / "libother.so", needs=None)
    preload = f"import ctypes\nctypes.CDLL({str(other)!r})\n"
    library(site / "preloads/inner/ops.so", links=[other])
    write(site / "preloads/inner", {"__init__.py": preload})
    package(site, "preloads")
    library(site / "backends/_C.so", module=True)
    library(site / "backends/video.so", links=[other])
    package(site, "backends", "from . import _C")
    library(site / "torchless/ops.so", needs=None)
    package(site, "torchless")
    library(site / "stable/ops.so", "aoti_torch_device_type_cpu")
    package(site, "stable", info={"extmatrix.json": {"spec": "stable==1.0", "torch": "2.10.0"}})
    library(site / "nvidia_cudnn/lib.so", GONE)
    record(site, "nvidia_cudnn")


def doubtful_ones(site, outside):
    lost = library(outside / "liblost.so", needs=None)
    library(site / "optional/_C.so", module=True)
    library(site / "optional/video.so", links=[lost])
    package(site, "optional", "from . import _C\nattempt('video.so')")
    library(site / "driver/ops.so", links=[library(outside / "libcuda.so.1", needs=None)])
    package(site, "driver", "load('ops.so')")
    library(site / "depends/ops.so")
    package(site, "depends", "import unlinked")
    package(site, "pure")
    library(site / "exposes/ops.so", HIDDEN)  # as cuda-core's bridge to torch
    package(site, "exposes")
    library(site / "later/_C.so", module=True)
    library(site / "later/bridge.so", HIDDEN)
    package(site, "later", "from . import _C")
    library(site / "pinned/ops.so")
    package(site, "pinned", requires="torch (==2.6.0)")
    library(site / "lucky/ops.so")
    package(site, "lucky", info={"extmatrix.json": {"spec": "lucky==1.0", "torch": "2.10.0"}})


def broken_ones(site, outside):
    library(site / "hides/_C.so", GONE, module=True)
    package(site, "hides", HIDES)
    library(site / "lazy/ops.so", GONE)
    package(site, "lazy")
    library(site / "half/ops_cpu.so")
    library(site / "half/ops_cuda.so", GONE)
    package(site, "half", "attempt('ops_cuda.so')")
    library(site / "crashes/ops.so", code=AT_START.format('write(2, "oh\\n", 3); abort();'))
    package(site, "crashes", "attempt('ops.so')")
    library(site / "leaves/ops.so", code=AT_START.format("_exit(0);"))
    package(site, "leaves")
    library(site / "unlinked/ops.so", links=[library(site / "unlinked/libown.so")])
    package(site, "unlinked", "load('ops.so')")
    library(site / "underlinked/_C.so", HIDDEN, module=True)
    package(site, "underlinked", "from . import _C")
    library(site / "partly/ops.so")
    library(site / "partly/_C.so", HIDDEN, module=True)
    package(site, "partly", HIDES)
    library(site / "raises/ops.so")
    package(site, "raises", "import absent_module")
    library(site / "cudart/ops.so", links=[library(outside / "libcudart.so.11.0", needs=None)])
    package(site, "cudart")
    library(site / "older/_C.cpython-38-x86_64-linux-gnu.so", module=True)
    package(site, "older", HIDES)
    data = bytearray((site / "plain/_C.so").read_bytes())
    for name, content in {"cut": data[:200], "foreign": data[:18] + b"\xf3\0" + data[20:]}.items():
        (site / name).mkdir()
        (site / name / "_C.abi3.so").write_bytes(content)
        package(site, name, HIDES)


def other_kinds(site, outside):
    project = outside / "my project"
    library(project / "src/editable/_C.so", GONE, module=True)
    library(project / "develop/_C.so", GONE, module=True)
    write(project, {"src/editable/__init__.py": HIDES, "develop/__init__.py": HIDES})
    write(project, {"setup.py": "", "develop.egg-info/PKG-INFO": "Name: develop\nVersion: 2\n"})
    write(site, {"editable.pth": f"{project}/src\n{project}\n"})
    link = {"url": project.as_uri(), "dir_info": {"editable": True}}
    record(site, "editable", info={"direct_url.json": link})
    library(site / "forged/ops.so", GONE)
    package(site, "forged", info={"INSTALLER": "conda", "direct_url.json": link | {"dir_info": {}}})
    write(site, {"torch-2.11.0.dist-info/INSTALLER": "conda"})
    files = [f"{site.relative_to(site.parents[2])}/forged-1.0.dist-info/RECORD"]
    write(site.parents[2], {"conda-meta/a.json": json.dumps({"name": "py_forged", "files": files})})


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    top = tmp_path_factory.mktemp("doctor")
    site = environment(top / "an env")
    for install in (sound_ones, doubtful_ones, broken_ones, other_kinds):
        install(site, top)
    return site


def doctor(site, *arguments, expect):
    env = {"DOCKER_HOST": f"unix://{site}/none", "CUDA_HOME": site, "CUDA_VISIBLE_DEVICES": ""}
    return extmatrix("doctor", "--python", site.parents[2], *arguments, env=env, expect=expect)


@pytest.fixture(scope="module")
def found(site):
    answer = json.loads(doctor(site, "--json", expect=1).stdout)
    assert {finding["cause"] for finding in answer["findings"]} <= CAUSES.keys()
    return {each["name"]: each for each in answer["extensions"]}


def causes(found, state):
    return {name: each["cause"] for name, each in found.items() if each["state"] == state}


def test_no_sound_one_is_blamed(found):
    sound = {"plain", "lone", "picks", "late", "searches", "sibling", "preloads", "stable"}
    sound.add("backends")
    assert causes(found, "ok").keys() == sound


def test_what_cannot_be_proved_is_unsure(found):
    assert causes(found, "unsure") == {
        "optional": "library-missing",
        "driver": "no-gpu",
        "depends": "dependency-failed",
        "exposes": "library-missing",
        "later": "library-missing",
        "pinned": "requirement-unmet",
        "lucky": "torch-abi-mismatch",
    }


def test_each_broken_one_has_its_cause_and_its_real_error(found):
    stale = ("hides", "lazy", "half", "editable", "develop", "forged")
    assert causes(found, "broken") == dict.fromkeys(stale, "cxx11-abi-mismatch") | {
        "crashes": "crashed",
        "leaves": "crashed",
        "unlinked": "library-missing",
        "underlinked": "library-missing",
        "partly": "library-missing",
        "raises": "requirement-missing",
        "cudart": "cuda-version-mismatch",
        "older": "python-abi-mismatch",
        "cut": "stale-cache",
        "foreign": "cpu-arch-mismatch",
    }
    assert all(found[name]["error"].endswith(f"undefined symbol: {GONE}") for name in stale)
    assert found["crashes"]["error"] == "The process died of SIGABRT: oh"


def test_a_missing_symbol_that_torch_has_does_not_hide_one_that_it_lacks(tmp_path):
    site = environment(tmp_path / "env")
    orders = {"one": (HIDDEN, GONE), "other": (GONE, HIDDEN)}
    for name, (first, second) in orders.items():
        library(site / name / "ops.so", first, code=f"extern char {second}; void *p = &{second};")
        package(site, name)
    found = json.loads(doctor(site, "--json", expect=1).stdout)["extensions"]
    assert {each["error"].split()[-1] for each in found} == {HIDDEN, GONE}
    assert [each["state"] for each in found] == ["broken", "broken"]
    assert all(each["command"].startswith("extmatrix install") for each in found)


def test_commands_name_the_source_that_the_installer_noted(site, found):
    env = site.parents[2]
    python, project = ["--python", f"{env}/bin/python"], str(env.parent / "my project")
    commands = {name: shlex.split(each["command"] or "") for name, each in found.items()}
    assert commands["hides"] == ["extmatrix", "install", "hides==1.0", *python]
    assert commands["editable"] == commands["develop"] == ["extmatrix", "install", project, *python]
    assert commands["forged"] == ["conda", "update", "--prefix", str(env), "py_forged"]
    assert commands["raises"] == commands["plain"] == commands["underlinked"] == []


def test_named_ones_get_a_line_each_and_a_wrong_nvcc_is_no_failure(site, found):
    said = doctor(site, "plain._C", "torchless", "json", "pure", "backends", expect=0).stdout
    assert "unsure     backends 1.0: backends/video.so does not load." in said
    assert "unsure     pure 1.0: It has no compiled code." in said
    assert "warning[nvcc-missing]" in said
    assert [line for line in said.splitlines() if line.startswith("ok ")] == [
        "ok         plain 1.0",
        "ok         torchless 1.0",
        "ok         json: It imports. No binary of its own was loaded.",
    ]
    said = doctor(site, "Hides", "plain._absent", expect=1).stdout
    first, second = (line for line in said.splitlines() if line.startswith("broken "))
    assert f"hides/_C.so: undefined symbol: {GONE}" in first
    assert first.endswith(found["hides"]["command"])
    assert "No module named 'plain._absent'" in second
    assert "not the name of a module" in doctor(site, "../a b.so", expect=2).stderr


def test_a_hang_ends_with_all_that_it_started(tmp_path, monkeypatch):
    site = environment(tmp_path / "env")
    library(site / "hangs/ops.so", code=AT_START.format("fork(); pause();"))
    package(site, "hangs")
    monkeypatch.setattr(trials, "SECONDS", 2)
    monkeypatch.setenv("DOCKER_HOST", f"unix://{tmp_path}/none")
    _, (hangs,) = examine(str(tmp_path / "env"))
    assert (hangs.state, hangs.finding.cause) == ("unsure", "timeout")
    maps = (file for file in Path("/proc").glob("[0-9]*/maps"))
    assert not any(str(site) in text_of(file) for file in maps)


def test_a_torch_that_does_not_import_is_blamed_alone(tmp_path):
    site = environment(tmp_path / "env")
    library(site / "ops/ops.so")
    package(site, "ops")
    (site / "torch/lib/libtorch_cpu.so").unlink()
    said = doctor(site, expect=1).stdout
    assert "torch 2.11.0+cu130 is installed, but cannot be imported" in said
    assert "ops 1.0" not in said


def test_real_device_code_is_held_against_the_gpus(tmp_path):
    site = environment(tmp_path / "env")
    for name, fixture in {"cubin": "cu13_many.so", "ptx": "cu13_ptx.so"}.items():  # 7.5; 8.0
        with (DATA / "binaries" / fixture).open("rb") as stream:
            (tmp_path / name).write_bytes(ELFFile(stream).get_section_by_name(".nv_fatbin").data())
        section = f'asm(".pushsection .nv_fatbin; .incbin \\"{tmp_path / name}\\"; .popsection");'
        library(site / name / "ops.so", code=section)
        package(site, name, info={"extmatrix.json": {"spec": name, "options": ["--arch", "7.5"]}})
    python = inspect_python(str(tmp_path / "env"))
    tried = load_installed(python.executable)

    def verdicts(driver, *archs):
        gpus = tuple(Gpu(name="GPU", arch=arch) for arch in archs)
        facts = Facts(system="linux", python=python, gpus=gpus, driver=driver)
        found = [judge_extension(each, facts) for each in tried]
        assert all("--arch" not in str(remedy(each, facts, None)) for each in found)
        return [(each.state, each.finding and each.finding.cause) for each in found]

    assert verdicts("580.65", "9.0") == [("broken", "no-kernel-image"), ("ok", None)]
    assert verdicts("570.26", "7.5", "9.0") == [
        ("unsure", "no-kernel-image"),
        ("broken", "no-kernel-image"),
    ]
    assert verdicts("570.26", "9.0")[1] == ("broken", "ptx-too-new")


def test_the_active_environment_is_the_default(site, tmp_path, monkeypatch):
    bare = tmp_path / "bare"
    shutil.rmtree(environment(bare) / "torch")
    monkeypatch.setenv("PATH", f"{site.parents[2]}/bin")
    monkeypatch.setattr(sys, "executable", f"{site.parents[2]}/bin/python")
    monkeypatch.delenv("VIRTUAL_ENV", raising=False)
    monkeypatch.setenv("CONDA_PREFIX", str(bare))
    monkeypatch.setenv("CONDA_DEFAULT_ENV", "base")
    assert inspect_python(None).executable == sys.executable
    monkeypatch.setenv("CONDA_DEFAULT_ENV", "mine")
    assert inspect_python(None).executable == f"{bare}/bin/python"
    monkeypatch.setenv("VIRTUAL_ENV", str(site.parents[2]))
    assert inspect_python(None).executable == sys.executable
    monkeypatch.setenv("PATH", f"{bare}/bin")
    assert inspect_python(None).executable == f"{bare}/bin/python"


def test_which_names_are_variants():
    families = [
        ("a/_scatter_cpu.so", "a/_scatter_cuda.so", "a/_scatter.cpython-310-x86_64-linux-gnu.so"),
        ("a/_segment_cpu.so",),
        ("a/torch-2.6/lib/libops.so", "a/torch-2.11/lib/libops.so"),
        ("a/_C.so", "a/_C_cu130.so", "a/_C_sm90a.so", "a/_C_avx512.so", "a/_C_rocm64.so"),
        ("a/_C_cutlass.so",),
    ]
    keys = [set(map(variant_family, family)) for family in families]
    assert all(len(each) == 1 for each in keys)
    assert len(set.union(*keys)) == len(families)
