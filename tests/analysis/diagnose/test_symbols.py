import pytest
from hypothesis import given
from hypothesis import strategies as st

from extmatrix.analysis.missing_symbols import missing_symbol
from extmatrix.analysis.symbols import demangle, qualified_name

OLD = "_ZN3c105ErrorC2ENS_14SourceLocationESs"
NEW = "_ZN3c105ErrorC2ENS_14SourceLocationENSt7__cxx1112basic_stringIcSt11char_traitsIcESaIcEEE"


@pytest.mark.parametrize(
    ("name", "readable"),
    [
        ("_ZN3c104cuda9SetDeviceEi", "c10::cuda::SetDevice(int)"),
        ("__Z2opv", "op()"),
        ("_Z2opv@V_1", "op()@V_1"),
        ("?op@@YAHH@Z", "int __cdecl op(int)"),
        ("cudaMalloc", "cudaMalloc"),
        ("_ZN3c1", "_ZN3c1"),
        ("_Z\0", "_Z\0"),
    ],
)
def test_demangle(name, readable):
    assert demangle(name) == readable


def test_a_name_that_would_explode_is_not_expanded():
    digits = "0123456789ABCDEFGHIJKLMNOPQRSTUVWXYZ"
    for copies, levels in ((2, 35), (3, 13), (8, 30)):
        bomb = "_Z1f1aIiE" + "".join(
            f"1bI{f'S{digits[2 * n % 36]}_' * copies}E" for n in range(levels)
        )
        assert len(demangle(bomb)) < 100_000
    assert qualified_name("_ZN2at2op" + "P" * 100_000) == "at::op"


@pytest.mark.parametrize(
    ("symbol", "cause", "says"),
    [
        (OLD, "cxx11-abi-mismatch", "ABI=0, but this torch with 1"),
        (NEW, "cxx11-abi-mismatch", "ABI=1, but this torch with 0"),
        ("_ZNK3c106Device3strB5cxx11Ev", "cxx11-abi-mismatch", "ABI=1"),
        ("_ZN3c104cuda9SetDeviceEi", "torch-abi-mismatch", "SetDevice(int)"),
        ("_ZNK2at10TensorBase8data_ptrIfEEPT_v", "torch-abi-mismatch", "data_ptr<float>"),
        ("_ZTIN3c105ErrorE", "torch-abi-mismatch", "typeinfo"),
        ("_ZN3c101fESt17basic_string_viewIcSt11char_traitsIcEE", "torch-abi-mismatch", "view"),
        ("_ZN2at4_ops5zeros4ca", "torch-abi-mismatch", "zeros"),
        ("aoti_torch_abi_version", "torch-abi-mismatch", "aoti"),
        ("cublasLtMatmul", "library-missing", "libcublasLt"),
        ("cuTensorMapEncodeTiled", "library-missing", "libcuda)"),
        ("__cudaPopCallConfiguration", "library-missing", "libcudart"),
        ("_ZSt28__throw_bad_array_new_lengthv", "libstdcxx-too-old", "libstdc++"),
        ("log2@GLIBC_2.29", "glibc-too-old", "glibc"),
        ("_PyThreadState_UncheckedGet", "python-abi-mismatch", "Python"),
        ("_Z7forwardN2at6TensorE", "source-error", "forward(at::Tensor)"),
        ("_Z6launchIfEN2at6TensorEv", "source-error", "launch<float>"),
        ("_Z11cudaForwardv", "source-error", "cudaForward()"),
    ],
)
def test_missing_symbol(symbol, cause, says):
    finding = missing_symbol(symbol)
    assert finding.cause == cause
    assert says in finding.message


@given(
    st.sampled_from(["_Z", "_ZN3c10", "?", ""]), st.text("NSKEI_T0123t@?ac<(\ud800é", max_size=40)
)
def test_no_symbol_raises(start, rest):
    assert missing_symbol(start + rest).message
