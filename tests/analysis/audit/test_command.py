import json

import pytest
import typer

from extmatrix.cli.audit import command
from extmatrix.model.errors import InputError
from support import DATA, extmatrix

BINARIES = DATA / "binaries"


def test_json_and_the_exit_code(make_wheel):
    wheel = make_wheel({"pkg/_C.so": "cu13.so"})
    done = extmatrix(
        "audit", wheel, "--json", "--arch", "sm_75, 80 9.0+ptx", "--torch", "2.11", expect=1
    )
    audit = json.loads(done.stdout)
    assert (audit["cubins"], audit["ptx"]) == (["8.0", "9.0"], ["9.0"])
    assert audit["wheel_bytes"] == wheel.stat().st_size
    assert [binary["path"] for binary in audit["binaries"]] == ["pkg/_C.so"]
    assert [finding["cause"] for finding in audit["findings"]] == ["arch-missing"]
    a100 = {"name": "A100", "arch": "8.0", "runs": True, "via": "cubin", "driver": "580"}
    assert any(a100.items() <= gpu.items() for gpu in audit["gpus"])


def test_text(make_wheel, capsys):
    command([make_wheel({"pkg/[red]\x1b.so": "cu12.so"})])
    lines = [" ".join(line.split()) for line in capsys.readouterr().out.splitlines()]
    assert lines[:3] == ["pkg/[red]?.so (x86_64)", "cubins 8.0, 9.0", "PTX 9.0"]
    assert "H100, H200 9.0 yes cubin 525.60.13" in lines
    assert any(line.startswith("Not checked: torch's symbols") for line in lines)


def test_missing_symbols_are_demangled(capsys):
    with pytest.raises(typer.Exit) as exit:
        command(
            [BINARIES / "module.so", BINARIES / "libsibling.so"], torch_dir=BINARIES / "torch_later"
        )
    assert exit.value.exit_code == 1
    assert "missing     c10::removed_later(int)" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"arch": "fast"}, "--arch"),
        ({"torch": "two"}, "--torch"),
        ({"torch": "nightly"}, "needs a version"),
        ({"torch_dir": BINARIES / "src"}, "no torch in"),
    ],
)
def test_bad_options(options, message):
    with pytest.raises(InputError, match=message):
        command([BINARIES / "cu13.so"], **options)


def test_a_version_that_the_folder_contradicts(tmp_path):
    (tmp_path / "lib").symlink_to(BINARIES / "torch")
    (tmp_path / "build-version").write_text("2.11.0+cu130\n")
    with pytest.raises(InputError, match=r"holds torch 2\.11\.0\+cu130, not 2\.1\."):
        command([BINARIES / "cu13.so"], torch="2.1", torch_dir=tmp_path)
