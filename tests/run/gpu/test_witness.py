"""The witness without a GPU: it compiles, and its records are read as they are meant."""

import subprocess
from dataclasses import replace
from pathlib import Path

import pytest

from extmatrix.incell.testing import witness as reader
from extmatrix.incell.testing.protocol import Launch, Own
from extmatrix.matrix.config import load_matrix
from extmatrix.model import CaseResult
from extmatrix.project.tests import TEST_FILE
from extmatrix.run.cell import witness
from extmatrix.run.steps import recheck
from extmatrix.run.testing.session import Session
from extmatrix.system.logs import Log
from extmatrix.system.process import Outcome
from support import sessions

OWN = Own(("k",), ("ops/_C.so",), "/site", ("ops",), TEST_FILE)


def read(folder, *lines, fault=0):
    (folder / "record").write_text("".join(f"{line}\n" for line in lines))
    return reader.Record(folder / "record", OWN).read(fault)


@pytest.mark.real
def test_it_compiles_without_a_warning(tmp_path):
    sources = Path(reader.__file__).parent.glob("*.c")
    argv = ["cc", "-Wall", "-Wextra", "-Werror", "-shared", "-fPIC", *sources, "-o", tmp_path / "w"]
    subprocess.run(argv, check=True)


@pytest.mark.parametrize(
    ("name", "binary", "script", "counts"),
    [
        ("late", "/site/ops/_C.so", "", True),
        ("k", "/venv/torch/lib/libtorch_cuda.so", "", False),
        ("k", "/site/other/_C.so", "", False),
        ("k", "/cache/__triton_launcher.so", "/site/ops/kernels.py", True),
        ("k", "/cache/__triton_launcher.so", "/site/ops/tests/helper.py", False),
        ("cupy_sum", "/venv/cupy/driver.so", "/site/ops/kernels.py", False),
    ],
)
def test_the_launcher_decides_whose_kernel_it_is(tmp_path, name, binary, script, counts):
    assert bool(read(tmp_path, f"ran 0 {name}\t90\t90\t\t{binary}\t{script}").own) == counts


def test_a_graph_that_reuses_a_handle_does_not_inherit_its_kernels(tmp_path):
    first = ("captured g k", "instantiated e g", "destroyed g ")
    assert not read(tmp_path, *first, "instantiated f g", "replayed f ").own
    assert read(tmp_path, *first, "instantiated f g", "replayed e ").own


@pytest.mark.parametrize(
    ("code", "is_fault"), [(721, True), (226, True), (999, True), (4, False), (900, False)]
)
def test_any_error_that_spoils_the_context_is_a_fault(tmp_path, code, is_fault):
    for seen in (read(tmp_path, fault=code), read(tmp_path, f"fault {code} python")):
        assert bool(seen.problem and seen.problem.is_fault) == is_fault


def test_an_older_bundle_is_watched_without_a_compiler_but_not_checked(tmp_path):
    space = sessions.workspace(tmp_path, sessions.H100)
    space = replace(space, probed=replace(space.facts, cupti="cupti.so"))
    says = "open(os.environ['EXTMATRIX_LAUNCHES'], 'a').write('captured 0 k\\nreplayed 0 \\n')"
    files = {"tests/test_it.py": f"import os\ndef test_a():\n    {says}\n"}
    state = sessions.state(space, files, kernels=("k",))
    (space.work / "bundle/witness-older.so").touch()
    with Log(tmp_path / "log") as log:
        watch = sessions.trusted(witness.Watch.prepare(space, log).witness)
    done = sessions.run(replace(state, watch=watch), "recheck")
    assert done.verdict == ("passed", None)
    assert "older extmatrix" in done.observed["kernels_not_checked"]["k"]


def first_run(tests):
    cases = tuple(CaseResult(name, "passed", seconds) for name, (seconds, _) in tests.items())
    kernels = {name: frozenset(own) for name, (_, own) in tests.items()}
    return Session(Outcome(0), 0, cases, kernels)


def test_the_second_look_covers_each_kernel_with_quick_tests():
    tests = {
        "slow": (9, "ab"),
        "a": (0.1, "a"),
        "b": (0.1, "b"),
        "c": (20, "c"),
        "more": (0.2, "a"),
    }
    assert recheck.chosen(first_run(tests), 4) == ["a", "b", "more", "c"]


@pytest.mark.parametrize(
    ("why_not", "ended", "others"),
    [
        ({"a": "it cannot run"}, {"a"}, ["slow_a"]),
        ({"a": "it did not run again"}, set(), ["a"]),
        ({"a": "the time was up"}, set(), []),
        ({"a": "it cannot run", "slow_a": "it cannot run"}, {"a", "slow_a"}, []),
        ({"b": "", "slow_b": "it cannot run"}, {"b", "slow_b"}, []),
    ],
)
def test_a_kernel_whose_test_cannot_be_checked_gets_another(why_not, ended, others):
    tests = {"slow_a": (2, "a"), "a": (0.1, "a"), "slow_b": (2, "b"), "b": (0.1, "b")}
    first = first_run({**tests, "spare_b": (0.2, "b")})
    launches = {name: (Launch(tests[name][1], guarded=True),) for name in ended}
    looked = recheck.Looked(launches, why_not, frozenset(ended))
    assert recheck.substitutes(first, looked, 4) == others


@pytest.mark.parametrize(
    ("text", "tools"),
    [
        ("true", ("memcheck", "racecheck", "synccheck")),
        ("[initcheck, memcheck]", ("memcheck", "initcheck")),
        ("racecheck", ("racecheck",)),
        ("[]", ()),
        ("off", ()),
    ],
)
def test_the_sanitizers_tools_are_chosen_in_the_matrix(tmp_path, text, tools):
    file = tmp_path / "matrix.yaml"
    file.write_text(f"extensions: {{a: {{path: ., sanitize: {text}}}}}\nmatrix: {{torch: 2.11}}\n")
    assert load_matrix(file).extensions["a"].sanitizers == tools
