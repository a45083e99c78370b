"""Reading a bug report. It is only ever matched against patterns: nothing in it is run."""

import re
from collections.abc import Iterable
from typing import BinaryIO

from extmatrix import compat
from extmatrix.analysis import log_text
from extmatrix.model import Arch, ArchList
from extmatrix.triage.repro import patterns
from extmatrix.triage.repro.excerpt import excerpt, first_environment, flattened
from extmatrix.triage.repro.patterns import Patterns, Places
from extmatrix.triage.repro.reported import Reported

_MOST_GPUS = 64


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
        self.text = text
        self.evidence: dict[str, str] = {}
        self.said = _without(patterns.DECOYS, text)
        self.failing = _without(patterns.ELSEWHERE, self.said, " ")

    def find(self, name: str, places: Places, prose: str | None = None) -> re.Match[str] | None:
        match = (
            _first(places.output, self.text)
            or _first(places.prose, prose or self.failing)
            or _first(places.traces, self.text)
            or _first(places.prose, self.said)
        )
        if match:
            self.evidence[name] = match[0][-200:]
        return match


def _read(blocks: Iterable[log_text.Block]) -> Reported:
    text, environments = first_environment(flattened(excerpt(blocks)))
    report = _Report(text)
    system = _system(text)
    lacks = {name for name, signs in patterns.LACKS.items() if _first(signs, text)}
    torch = report.find("torch", patterns.TORCH)
    cuda = report.find("cuda", patterns.CUDA)
    compiler = _compiler(report, system)
    names, archs = _gpus(report)
    is_prose = bool(cuda and cuda.re in patterns.CUDA.prose[3:])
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
    )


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


def _gpus(report: _Report) -> tuple[tuple[str, ...], tuple[Arch, ...]]:
    names: list[str] = []
    for pattern in patterns.GPU_OUTPUT:
        whole = dict.fromkeys(pattern.findall(report.text)[:_MOST_GPUS])
        names += [patterns.AFTER_GPU_NAME.split(name)[0].strip() for name in whole]
        if any(map(compat.gpu_arch, names)):
            break
    else:  # nvidia-smi cuts long names short
        names += _gpus_in_prose(report.failing) or _gpus_in_prose(report.said)
    names = list(dict.fromkeys(filter(None, names)))
    known = [name for name in names if compat.gpu_arch(name)]
    archs = {arch for name in known if (arch := compat.gpu_arch(name))}
    for pattern in patterns.CAPABILITIES[: 1 if archs else None]:
        stated = {re.sub(", ?", ".", text) for text in pattern.findall(report.text)[:_MOST_GPUS]}
        if stated := {text for text in stated if Arch.parse(text).major >= 2}:
            archs = set(map(Arch.parse, stated))
            break
    return tuple(known or names), tuple(sorted(archs))


def _gpus_in_prose(text: str) -> list[str]:
    names = []
    for match in patterns.GPU_PROSE.finditer(text):
        name, before = match[1], text[max(0, match.start() - 12) : match.start()]
        if name[0].isdigit():  # a bare 3090 may be any number
            if patterns.NOT_A_GPU.search(before) and not patterns.GPU_WORD.search(before):
                continue
            name = f"{'GTX' if name[0] == '1' else 'RTX'} {name}"
        elif len(name) < 4 and name.islower() and not patterns.GPU_WORD.search(before):
            continue
        name = re.sub(r"(?i)^geforce[ -]?(?=[2-5]0\d0)", "RTX ", name)
        names.append(re.sub(r"(?<=\d\d)s$", "", name))
        if len(names) == _MOST_GPUS:
            break
    return [name for name in names if compat.gpu_arch(name)]


def _arch_list(text: str) -> ArchList:
    match = patterns.ARCH_LIST.search(text)
    entries = re.findall(r"\d+\.\d[af]?(?:\+PTX)?", match[1].replace(" +", "+")) if match else []
    return ArchList.parse(";".join(entry for entry in entries if compat.minor(entry) >= (3, 0)))


def _other_toolkits(text: str, cuda: str | None) -> tuple[str, ...]:
    found = set(patterns.TOOLKIT_FOLDER.findall(text))
    found.update(version for place in patterns.CUDA.output[:5] for version in place.findall(text))
    return tuple(sorted(found - {cuda}, key=compat.numbers))
