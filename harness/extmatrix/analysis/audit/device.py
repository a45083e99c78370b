"""Judging the device code against the arch list and toolkit that were asked for."""

from collections.abc import Iterable, Iterator

from extmatrix import compat
from extmatrix.analysis.audit.facts import Binary, Facts, Target
from extmatrix.analysis.symbols import qualified_name
from extmatrix.model import Arch, ArchList, Finding

_OVERRIDE_FIX = (
    "Let torch choose: drop the project's own -gencode flags, and any nvcc flag that contains "
    '"arch", which makes torch ignore TORCH_CUDA_ARCH_LIST. If the project must choose, set '
    "`arch: project`."
)


def listed(archs: Iterable[Arch]) -> str:
    return ", ".join(map(str, archs))


def describe(code: ArchList) -> str:
    """Unlike `8.0+PTX`, this can say that there is PTX but no cubin."""
    kinds = (("cubins", code.cubins), ("PTX", code.ptx))
    return " and ".join(f"{kind} for {listed(archs)}" for kind, archs in kinds if archs)


def findings(facts: Facts, target: Target) -> Iterator[Finding]:
    if not facts.code:
        if target.expects_kernels:
            yield _cpu_only(facts)
        return
    yield from _other_toolkit(facts, target)
    if target.arch == "project":
        yield Finding("arch-overridden", "info", f"The project chose {describe(facts.code)}.")
    elif wanted := requested(target):
        for binary in facts.binaries:
            if binary.fatbins:
                yield from _missing(binary, wanted)
                yield from _missing_in_part(binary, wanted)
                yield from _unrequested(binary, wanted)


def requested(target: Target) -> ArchList:
    if not target.arch:
        return ArchList()
    torch = target.torch if compat.numbers(target.torch or "") else None
    return ArchList.parse(compat.expand_archs(target.arch, torch or compat.TORCH_VERSIONS[-1]))


def _cpu_only(facts: Facts) -> Finding:
    names = [binary.path for binary in facts.binaries]
    where = f"no CUDA kernel in {', '.join(names[:3])}" if names else "no compiled code at all"
    more = f" or its {len(names) - 3} other binaries" if len(names) > 3 else ""
    fix = (
        "Many projects compile CUDA only when they see a GPU: set the switch that setup.py reads, "
        'often `env: {FORCE_CUDA: "1"}`. If it has no kernels of its own, set `kernels: false`.'
    )
    return Finding("cpu-only-build", "error", f"The build has {where}{more}.", fix)


def _missing(binary: Binary, wanted: ArchList) -> Iterator[Finding]:
    code = binary.code
    holds = f"It holds {describe(code)}."
    absent = [arch for arch in wanted.cubins if arch not in code.cubins]
    if uncovered := [arch for arch in absent if not compat.code_kind(code, arch)]:
        message = f"{binary.path} has no code that runs on {listed(uncovered)}. {holds}"
        yield Finding("arch-missing", "error", message, _OVERRIDE_FIX)
    if covered := [arch for arch in absent if arch not in uncovered]:
        message = f"{binary.path} has no cubin for {listed(covered)}, but other code runs there."
        yield Finding("arch-missing", "warning", f"{message} {holds}", _OVERRIDE_FIX)
    if ptx := [arch for arch in wanted.ptx if arch not in code.ptx]:
        message = f"{binary.path} has no PTX for {listed(ptx)}. {holds}"
        yield Finding("arch-missing", "warning", message, _OVERRIDE_FIX)


def _missing_in_part(binary: Binary, wanted: ArchList) -> Iterator[Finding]:
    """Only a warning: projects do build some files for newer GPUs alone, and choose at run time."""
    for arch in wanted.cubins:
        lacking = [fatbin for fatbin in binary.fatbins if not compat.code_kind(fatbin.code, arch)]
        if 0 < len(lacking) < len(binary.fatbins):
            message = (
                f"{len(lacking)} of the {len(binary.fatbins)} CUDA files in {binary.path} cannot "
                f"run on {arch}, such as the one with {qualified_name(min(lacking[0].kernels))}."
            )
            fix = "Give every .cu file the same arch flags, unless that GPU never calls these."
            yield Finding("arch-missing", "warning", message, fix)


def _unrequested(binary: Binary, wanted: ArchList) -> Iterator[Finding]:
    code = binary.code
    extra = ArchList(
        tuple(arch for arch in code.cubins if arch not in wanted.cubins),
        tuple(arch for arch in code.ptx if arch not in wanted.ptx),
    )
    if extra:
        message = f"{binary.path} holds {describe(extra)}, which {wanted} does not ask for."
        yield Finding("arch-overridden", "warning", message, _OVERRIDE_FIX)


def _other_toolkit(facts: Facts, target: Target) -> Iterator[Finding]:
    # Cubins alone: PTX does not tell 12.5 from 12.6.
    images = (image for binary in facts.binaries for image in binary.images)
    used = {compat.minor(image.cuda) for image in images if image.cuda and not image.is_ptx}
    if not used:
        return
    made_by = "The device code was compiled by CUDA {}.{}".format(*max(used))
    torch_cuda = compat.numbers(compat.cuda_of_build(target.torch_build or ""))
    if torch_cuda and all(major != torch_cuda[0] for major, _ in used):
        message = f"{made_by}, but this torch is the {target.torch_build} build."
        fix = "Use a toolkit and a torch of the same CUDA major version."
        yield Finding("cuda-version-mismatch", "warning", message, fix)
    elif target.cuda and compat.numbers(target.cuda) and compat.minor(target.cuda) not in used:
        fix = "Unless it is a ready wheel, see whether the build fetches one or finds another nvcc."
        yield Finding("cuda-version-mismatch", "warning", f"{made_by}, not {target.cuda}.", fix)
