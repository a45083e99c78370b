import pytest

from extmatrix import compat
from extmatrix.analysis.diagnose import diagnose_text
from extmatrix.analysis.missing_symbols import missing_symbol
from extmatrix.analysis.torch_symbols import LoadedTorch, describe, table
from extmatrix.analysis.torch_symbols.table import FILE

STRING = "NSt7__cxx1112basic_stringIcSt11char_traitsIcESaIcEEE"
OLD, NEW = (f"_ZN3c106detail14torchCheckFailEPKcS2_jRK{kind}" for kind in ("Ss", STRING))
SET_DEVICE = "_ZN3c104cuda9SetDeviceEi"
PARSE_SCHEMA = "_ZN5torch3jit17parseSchemaOrNameERKSs"
SINGLETON = "_ZN3c1019UndefinedTensorImpl10_singletonE"


@pytest.mark.parametrize(
    ("symbol", "torch", "cause", "says"),
    [
        (SET_DEVICE, "2.7.0", "torch-abi-mismatch", "built for torch 2.1 to 2.2; this is 2.7.0"),
        (SET_DEVICE, None, "torch-abi-mismatch", "built for torch 2.1 to 2.2, and"),
        (SET_DEVICE, "2.30.0", "torch-abi-mismatch", "built for torch 2.1 to 2.2; this is 2.30"),
        (SET_DEVICE, "2.2.0", "torch-abi-mismatch", "a CPU build or another version"),
        (SET_DEVICE, "2.2.0a0+abc", "torch-abi-mismatch", "unreleased"),
        # A string in the name does not make it a matter of the ABI.
        (PARSE_SCHEMA, "2.7.1", "torch-abi-mismatch", "built for torch 2.0 to 2.3"),
        (PARSE_SCHEMA, "1.12.0+cu116", "torch-abi-mismatch", "this is 1.12.0"),
        (PARSE_SCHEMA, None, "torch-abi-mismatch", "built for torch 2.0 to 2.3"),
        (OLD, "2.7.0", "cxx11-abi-mismatch", "ABI=0, but torch 2.7.0 with 1"),
        (OLD, "2.6.0+cu126", "cxx11-abi-mismatch", "ABI=0"),
        (NEW, "2.6.0+cu124", "cxx11-abi-mismatch", "ABI=1"),
        (NEW, "1.13.1", "cxx11-abi-mismatch", "ABI=1"),
        (OLD, "2.4.0a0+nv24.5", "cxx11-abi-mismatch", "ABI=0"),
        (OLD, "2.6.0+cu124", "torch-abi-mismatch", "2.6.0 exports from libc10.so"),
        (NEW, "2.30.0", "torch-abi-mismatch", "newer than extmatrix's table"),
        # The old ABI leaves a returned string out of the name.
        ("_ZNK3c106Device3strEv", "2.8.0", "cxx11-abi-mismatch", "ABI=0"),
        (SINGLETON, None, "torch-abi-mismatch", "every torch from 2.0 on exports"),
        ("_ZN2at19UndefinedTensorImpl10_singletonE", "2.8.0", "torch-abi-mismatch", "No release"),
        ("_ZNK2at10TensorBase8data_ptrI6__halfEEPT_v", "2.8.0", "source-error", "element type"),
        (
            "_ZNK2at10TensorBase14const_data_ptrIfTnNSt9enable_ifIXntsr3stdE10is_const_vIT_EEiE4type"
            "ELi0EEEPKS3_v",
            "2.8.0",
            "torch-abi-mismatch",
            "clang 18",
        ),
        ("torch_from_blob", "2.8.0", "torch-abi-mismatch", "(or newer); this is 2.8.0"),
        ("torch_my_own_launcher", "2.8.0", "source-error", "defined nowhere"),
    ],
)
def test_the_cause_comes_from_what_the_releases_export(symbol, torch, cause, says):
    finding = missing_symbol(symbol, LoadedTorch(torch))
    assert finding.cause == cause
    assert says in finding.message


def test_a_cuda_symbol_on_a_cpu_torch():
    torch = LoadedTorch("2.2.0+cpu", cpu_only=True)
    assert missing_symbol(SET_DEVICE, torch).cause == "torch-cpu-only"


@pytest.mark.parametrize("symbol", ["_ZN2at4_ops5zeros4ca", "void __cdecl c10::warn(int)"])
def test_nothing_is_claimed_of_a_name_that_the_table_cannot_hold(symbol):
    assert "No release" not in missing_symbol(symbol).message


def test_a_symbol_that_the_linker_misses_and_torch_exports_names_its_library():
    log = (
        "op.cpp:(.text+0x2a): undefined reference to `c10::cuda::getCurrentCUDAStream(signed char)'"
    )
    (finding,) = diagnose_text(log, {"torch": "2.8.0"})
    assert finding.cause == "library-missing"
    assert "-lc10_cuda" in finding.fix


def test_a_linkers_spelling_finds_the_record_of_the_mangled_name():
    spelt = (
        "c10::detail::torchCheckFail(char const*, char const*, unsigned int, "
        "std::__cxx11::basic_string<char, std::char_traits<char>, std::allocator<char> > const&)"
    )
    assert table().find(spelt) == table().find(OLD) == table().find(NEW) is not None


@pytest.mark.parametrize(
    ("releases", "words"),
    [
        (["2.4", "2.5"], "2.4 to 2.5"),
        (["2.4.0", "2.4.1", "2.7.0"], "2.4 or 2.7.0"),
        (["2.1.1", "2.1.2", "2.2.0"], "2.1.1 to 2.2.0"),
        (["2.4.1"], "2.4.1"),
        (["2.6.0"], "2.6"),
    ],
)
def test_a_patch_is_named_only_where_it_matters(releases, words):
    assert describe(releases) == words


def test_the_table_has_every_known_release_and_stays_small():
    assert table().versions == compat.TORCH_VERSIONS[1:]
    assert FILE.stat().st_size < 3_000_000
