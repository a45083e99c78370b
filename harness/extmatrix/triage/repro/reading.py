"""Reading a bug report. It is only ever matched against patterns: nothing in it is run."""

import re
from collections.abc import Iterable
from typing import BinaryIO

from extmatrix import compat
from extmatrix.analysis import log_text
from extmatrix.model import ArchList
from extmatrix.triage.repro import patterns
from extmatrix.triage.repro.excerpt import excerpt, first_environment, flattened
from extmatrix.triage.repro.gpus import read_gpus
from extmatrix.triage.repro.reported import Reported
from extmatrix.triage.repro.snippet import has_snippet
from extmatrix.triage.repro.syntax import Patterns, Places


def read_text(text: str) -> Reported:
    return _read(log_text.text_blocks(text))


def read_stream(file: BinaryIO) -> Reported:
    """The same for a file of any size and usual encoding."""
    return _read(log_text.stream_blocks(file))


def _first(candidates: Patterns, text: str) -> re.Match[str] | None:
    return next(filter(None, (pattern.search(text) for pattern in candidates)), None)


def _value(match: re.Match[str] | None) -> str | None:
    return match[match.lastindex or 0] if match else None


def _without(decoys: Patterns, text: str, gap: str = " ; ") -> str:
    for decoy in decoys:
        text = decoy.sub(gap, text)
    return text


class _Report:
    def __init__(self, text: str) -> None:
        self.whole = text
        self.text = _without(patterns.BUILT_FOR, text)
        self.evidence: dict[str, str] = {}
        self.overruled: dict[str, str] = {}
        self.said = _without(patterns.DECOYS, self.text)
        self.failing = _without(patterns.ELSEWHERE, self.said, " ")

    def find(self, name: str, places: Places, prose: str | None = None) -> re.Match[str] | None:
        form = _first(places.form, self.text)
        stated = (
            _first(places.output, self.text) or form or _first(places.prose, prose or self.failing)
        )
        match = stated or _first(places.traces, self.text) or _first(places.prose, self.said)
        claim, used = form, _first(places.used, self.whole)
        # Where the two agree, the statement may have more digits.
        if used and not f"{_value(stated)}.".startswith(f"{_value(used)}."):
            claim, match = stated, used
        if claim and compat.minor(str(_value(claim))) != compat.minor(str(_value(match))):
            self.overruled[name] = str(_value(claim))
        if match:
            self.evidence[name] = match[0][-200:]
        return match


def _read(blocks: Iterable[log_text.Block]) -> Reported:
    lines = excerpt(blocks)
    whole, environments = first_environment(flattened(lines))
    report = _Report(whole)
    text = report.text
    system = _system(text)
    lacks = {name for name, signs in patterns.LACKS.items() if _first(signs, text)}
    torch = report.find("torch", patterns.TORCH)
    cuda = report.find("cuda", patterns.CUDA)
    compiler = _compiler(report, system)
    names, archs = read_gpus(text, report.failing, report.said)
    is_prose = bool(cuda and cuda.re in patterns.CUDA.prose[3:])
    is_prose = is_prose and not _first(patterns.CUDA.used, whole)
    if is_prose and "nvcc" in lacks:  # with no nvcc, a bare "CUDA 12.1" is no toolkit
        cuda, is_prose = None, False
        del report.evidence["cuda"]
    found = {"torch": torch, "nvcc": cuda, "compiler": compiler or system == "windows"}
    return Reported(
        torch=_value(torch),
        torch_build=_torch_build(report, torch),
        cuda=_value(cuda),
        compiler=compiler,
        python=_python(report),
        gpus=archs,
        gpu_names=names,
        arch_list=_arch_list(text),
        driver=_value(report.find("driver", patterns.DRIVER, text)),
        driver_cuda=_value(_first(patterns.DRIVER_CUDA, text)),
        glibc=_value(_first(patterns.GLIBC, text)),
        numpy=_value(_first(patterns.NUMPY, text)),
        system=system,
        platform="linux-aarch64" if patterns.ARM.search(text) else "linux-64",
        cuda_is_prose=is_prose,
        other_toolkits=_other_toolkits(text, _value(cuda)),
        lacks=tuple(sorted(name for name in lacks if not found[name])),
        environments=environments,
        evidence=report.evidence,
        overruled=report.overruled,
        built_for=_built_for(whole),
        has_snippet=has_snippet(lines),
        text=whole,
    )


def _built_for(text: str) -> str | None:
    version = _value(_first(patterns.BUILT_FOR, text))
    return None if version == "0.0" else version  # DeepSpeed's value for a wheel with no binary


def _system(text: str) -> str | None:
    for rank in range(3):
        for system, signs in patterns.SYSTEMS.items():
            if signs[rank].search(text):
                return system
    return None


def _torch_build(report: _Report, torch: re.Match[str] | None) -> str | None:
    text = report.text
    if patterns.ROCM.search(text):
        return "rocm"
    local = patterns.LOCAL_VERSION.match(torch.string, torch.end(1)) if torch else None
    if torch and not local and "+cu" not in torch[0]:  # the full version may stand elsewhere
        again = re.search(rf"torch(?:==|-| ){re.escape(torch[1])}(?=\+)", text)
        local = patterns.LOCAL_VERSION.match(text, again.end()) if again else None
    if local and not _first(patterns.TORCH_CUDA.output[:2], text):
        report.evidence["torch_cuda"] = local[0].strip()
        return re.sub(r"(?<=cu)da ?|\.", "", local[1].lower())
    if (jit := patterns.JIT_BUILD.search(text)) and not _first(patterns.TORCH_CUDA.output, text):
        report.evidence["torch_cuda"] = jit[0]
        return jit[1]
    sign = patterns.NO_CUDA_IN_TORCH.search(text)
    if torch and sign and not _first(patterns.TORCH_CUDA.output, text):
        report.evidence["torch_cuda"] = sign[0]
        return "cpu"
    if cuda := _value(report.find("torch_cuda", patterns.TORCH_CUDA, text)):
        return compat.build_of_cuda(cuda)
    return _value(patterns.LOOSE_BUILD.search(text))


def _compiler(report: _Report, system: str | None) -> str | None:
    """On Windows and macOS, the platform's own compiler comes before a gcc on the PATH."""
    places, own = patterns.COMPILER, {"windows": ("Microsoft", "MSVC", "msvc"), "macos": ("lang",)}
    match = None
    if words := own.get(system or ""):
        native = (tuple(p for p in kind if any(w in p.pattern for w in words)) for kind in places)
        match = report.find("compiler", Places(*native))
    clang = patterns.CLANG_ON_PATH.search(report.text)
    if system != "macos" or not clang:
        match = match or report.find("compiler", places)
    if not match:
        return f"clang-{clang[1]}" if clang else None
    family, version = match["family"].lower(), _value(match) or ""
    if "." in version:  # MSVC: the toolset 14.x has the compiler 19.x
        return f"msvc-19.{version[3:]}"
    return f"{'clang' if 'clang' in family else 'gcc'}-{version}"


def _python(report: _Report) -> str | None:
    version = _value(report.find("python", patterns.PYTHON))
    if not version:
        return None
    version = version if "." in version else f"3.{version[1:]}"
    return f"{version}t" if patterns.FREE_THREADED.search(report.text) else version


def _arch_list(text: str) -> ArchList:
    match = patterns.ARCH_LIST.search(text)
    entries = re.findall(r"\d+\.\d[af]?(?:\+PTX)?", match[1].replace(" +", "+")) if match else []
    return ArchList.parse(";".join(entry for entry in entries if compat.minor(entry) >= (3, 0)))


def _other_toolkits(text: str, cuda: str | None) -> tuple[str, ...]:
    found = set(patterns.TOOLKIT_FOLDER.findall(text))
    places = (*patterns.CUDA.output[:4], patterns.CUDA.used[0])
    found.update(version for place in places for version in place.findall(text))
    return tuple(sorted(found - {cuda}, key=compat.numbers))
