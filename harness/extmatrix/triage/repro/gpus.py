"""The GPUs that a flattened report names."""

import re

from extmatrix import compat
from extmatrix.model import Arch
from extmatrix.triage.repro.syntax import each

_MOST_GPUS = 64
_NAME = r"(?:[A-Za-z0-9][\w-]{0,24}+ ?){1,7}"
_GPU_OUTPUT = each(
    rf"GPU \d{{1,2}}(?:,\d{{1,2}}){{0,31}}<:>(?=((?:NVIDIA|GeForce|Tesla|Quadro|TITAN|GRID|AMD|Orin"
    rf"|Xavier|Radeon|RTX|[A-Z]\d{{1,3}}\b) ?(?:{_NAME})?))",
    r"\| \d{1,2} ([A-Za-z][\w .()-]{2,40}?) (?:On|Off|WDDM|TCC) \|",
    rf"((?:NVIDIA|GeForce|Tesla|Quadro) {_NAME})with CUDA capability",
    rf"(?i:cuda):\d{{1,2}} \(?((?:NVIDIA|GeForce|Tesla|Quadro) {_NAME})",
)
# Where a name ends, now that line ends are gone.
(_AFTER_GPU_NAME,) = each(
    r"GPU \d|GPU ?$|Nvidia driver|CUDA|NVCC|Driver|GCC|Pillow|PyTorch|cuDNN|MUSA|numpy| [a-z]{2}"
)
(_GPU_PROSE,) = each(
    r"(?i)(?:<word>|(?<=\dx)|(?<=\d/))("
    r"(?:RTX|GTX|GeForce|Quadro|Tesla)[ -]?(?:RTX |GTX |GT |PRO )?"
    r"[A-Z]{0,2}\d{1,4}[A-Z]{0,2}(?: Ada)?"
    r"|(?:GTX )?Titan[ -]?(?:RTX|V|Xp?)|(?:Jetson |AGX ){1,2}(?:Orin|Xavier|Thor|Nano|TX[12])"
    r"|DGX Spark|G?[HB][1238]00|GB10|H20|[AVP]100|A800|A[2456][05]00|A[134]0G?|L[24]0S?|[TL]4"
    r"|P40|K[248]0|[2-5]0[6-9]0(?: ?Ti)?|10[5-8]0 ?Ti"
    r")s?(?:x\d{1,2})?(?![\w\\]|[.:,]\d| ?[MG]i?B| (?:bytes|lines|ms|steps)|,? in )"
)
(_NOT_A_GPU,) = each(r"(?i)(?:line|port|size|pid|step|issue|code|errno|error|batch|[#=(:\[+]) ?$")
(_GPU_WORD,) = each(r"(?i)(?:gpus?|card|device|nvidia)[ :(=]{0,3}$")
_CAPABILITIES = each(
    r"\(arch=(\d{1,2}\.\d)\)",
    r"(?:with CUDA capability sm_|(?:Obtained|Detected) compute capability )(\d{2,3})\b(?!\.\d)",
    r"(?i)(?:compute[ _]cap(?:ability)?|device_capability\(\d?\))<is>(\d{1,2}(?:\.|, ?)\d)(?!\d)",
)


def read_gpus(text: str, failing: str, said: str) -> tuple[tuple[str, ...], tuple[Arch, ...]]:
    """Names and architectures. `said` is the prose, and `failing` that without what worked."""
    names: list[str] = []
    for pattern in _GPU_OUTPUT:
        whole = dict.fromkeys(pattern.findall(text)[:_MOST_GPUS])
        names += [_AFTER_GPU_NAME.split(name)[0].strip() for name in whole]
        if any(map(compat.gpu_arch, names)):
            break
    else:  # nvidia-smi cuts long names short
        names += _gpus_in_prose(failing) or _gpus_in_prose(said)
    names = list(dict.fromkeys(filter(None, names)))
    known = [name for name in names if compat.gpu_arch(name)]
    archs = {arch for name in known if (arch := compat.gpu_arch(name))}
    for pattern in _CAPABILITIES[: 1 if archs else None]:
        stated = {re.sub(", ?", ".", found) for found in pattern.findall(text)[:_MOST_GPUS]}
        if stated := {found for found in stated if Arch.parse(found).major >= 2}:
            archs = set(map(Arch.parse, stated))
            break
    return tuple(known or names), tuple(sorted(archs))


def _gpus_in_prose(text: str) -> list[str]:
    names = []
    for match in _GPU_PROSE.finditer(text):
        name, before = match[1], text[max(0, match.start() - 12) : match.start()]
        if name[0].isdigit():  # a bare 3090 may be any number
            if _NOT_A_GPU.search(before) and not _GPU_WORD.search(before):
                continue
            name = f"{'GTX' if name[0] == '1' else 'RTX'} {name}"
        elif len(name) < 4 and name.islower() and not _GPU_WORD.search(before):
            continue
        name = re.sub(r"(?i)^geforce[ -]?(?=[2-5]0\d0)", "RTX ", name)
        names.append(re.sub(r"(?<=\d\d)s$", "", name))
        if len(names) == _MOST_GPUS:
            break
    return [name for name in names if compat.gpu_arch(name)]
