import io
import json
import textwrap
import tomllib

import pytest

from extmatrix.triage.repro import read_stream, read_text
from support import DATA

CASES = tomllib.loads((DATA / "reports/readings.toml").read_text(encoding="utf-8"))
SENTENCES = CASES.pop("sentences")
FULL = (DATA / "reports/collect-env-gcc14.txt").read_text()
CASES["collect-env"] = {
    "text": FULL,
    "is": "torch=2.6.0 torch_cuda=12.4 cuda=12.4 compiler=gcc-14 python=3.12 gpu_archs=8.0 "
    "driver=570.86.15",
}
FORMS = {
    "plain": str.encode,
    "quoted": lambda text: textwrap.indent(text, "> > ", lambda line: True).encode(),
    "flattened": lambda text: " ".join(text.split()).encode(),
    "quoted-and-flattened": lambda text: text.replace("\n", " > ").encode(),
    "wrapped": lambda text: textwrap.fill(
        text, 50, break_long_words=False, break_on_hyphens=False
    ).encode(),
    "json": lambda text: json.dumps({"body": text.replace("\n", "\r\n")}).encode(),
    "utf-16": lambda text: text.replace("\n", "\r\n").encode("utf-16"),
    "timestamps": lambda text: textwrap.indent(text, "2026-01-02T03:04:05.678Z ").encode(),
    "html": lambda text: text.replace("\n", "<br>").replace("  ", "&nbsp;").encode(),
}


def summary(reported):
    values = reported.to_json()
    values["gpu_archs"] = ",".join(values["gpu_archs"])
    keys = ("torch", "torch_cuda", "cuda", "compiler", "python", "gpu_archs", "driver")
    return " ".join(f"{key}={values[key]}" for key in keys if values[key])


@pytest.mark.parametrize("name", CASES)
def test_a_report_reads_the_same_however_it_was_pasted(name):
    text, expected = CASES[name]["text"], CASES[name]["is"]
    found = {form: summary(read_stream(io.BytesIO(f(text)))) for form, f in FORMS.items()}
    assert {form: each for form, each in found.items() if each != expected} == {}, expected


@pytest.mark.parametrize("sentence", SENTENCES)
def test_prose(sentence):
    assert summary(read_text(sentence)) == SENTENCES[sentence]


def test_line_ends_that_were_simply_dropped():
    assert summary(read_text(FULL.replace("\n", ""))) == CASES["collect-env"]["is"]


def test_a_tool_outranks_the_prose_before_it():
    found = read_text(f"I have torch 2.1, CUDA 12.8, gcc 9 and an RTX 3090.\n{FULL}")
    assert summary(found) == CASES["collect-env"]["is"]


def test_two_machines_in_a_thread_are_not_mixed():
    first = CASES["collect-env-of-2-16"]
    found = read_text(f"{first['text']}\nSame here:\n{FULL}")
    assert (summary(found), found.environments) == (first["is"], 2)


def test_what_else_is_read():
    found = read_text(f'{FULL}\nexport TORCH_CUDA_ARCH_LIST="7.5 8.0;9.0a+PTX"')
    assert str(found.arch_list) == "7.5;8.0;9.0a+PTX"
    assert (found.system, found.glibc, found.numpy) == ("linux", "2.40", "2.2")
    assert found.evidence["cuda"] == "CUDA runtime version: 12.4"
    assert read_text(CASES["collect-env-with-rocm"]["text"]).torch_build == "rocm"
    assert read_text(CASES["collect-env-on-macos"]["text"]).torch_build == "cpu"
    assert read_text(CASES["collect-env-without-torch-or-gcc"]["text"]).lacks == (
        "compiler",
        "torch",
    )
