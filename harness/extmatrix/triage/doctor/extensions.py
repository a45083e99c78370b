"""Whether each installed extension loads in the user's Python, and holds code for the GPU.

One is called broken only on proof. A binary that fails may be a variant for another machine, or
optional, so what its own package asks for counts for more than what we load by its path.
"""

import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import chain
from pathlib import Path
from typing import Literal

from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import canonicalize_name

from extmatrix import compat
from extmatrix.analysis import audit
from extmatrix.analysis.audit.binaries import Image, arch_list
from extmatrix.analysis.audit.device_code import describe
from extmatrix.analysis.audit.installed_torch import library_with
from extmatrix.analysis.audit.reader import each_fatbin
from extmatrix.analysis.diagnose import diagnose_text
from extmatrix.compat.toolkits import effective_driver
from extmatrix.model import Arch, Finding, Severity, first_error
from extmatrix.model.causes import VAGUE_CAUSES
from extmatrix.model.errors import InputError
from extmatrix.triage.doctor import distributions, trials
from extmatrix.triage.doctor.distributions import Distribution
from extmatrix.triage.doctor.environment import Facts, Python
from extmatrix.triage.doctor.plans import plan, variant_family
from extmatrix.triage.doctor.trials import Failure, Plan, Seen

# The binary was made for something else than what is here, so a build here mends it.
BUILT_FOR_ANOTHER = frozenset(
    {
        *("torch-abi-mismatch", "cxx11-abi-mismatch", "python-abi-mismatch", "cpu-arch-mismatch"),
        *("glibc-too-old", "libstdcxx-too-old", "cuda-version-mismatch"),
    }
)
_LOST_LIBRARY = re.compile(r"([\w.+-]+): cannot open shared object")
_LOST_SYMBOL = re.compile(r"undefined symbol: (\w+)$")


@dataclass(frozen=True)
class Tried:
    distribution: Distribution
    plan: Plan
    seen: Seen


@dataclass(frozen=True)
class Binary:
    path: str  # from the folder on sys.path
    asked: bool  # whether importing its package tried to load it
    error: str | None  # None if it loaded


@dataclass(frozen=True)
class Extension:
    distribution: Distribution
    binaries: tuple[Binary, ...]
    finding: Finding | None  # its evidence is the real error

    @property
    def state(self) -> Literal["ok", "unsure", "broken"]:
        if not self.finding:
            return "ok"
        return "broken" if self.finding.severity == "error" else "unsure"


def load_installed(python: str, names: Sequence[str] = ()) -> list[Tried]:
    """Every distribution with a binary that uses torch, or the modules or distributions named."""
    installed = distributions.installed(python)
    named: dict[str, tuple[Distribution, list[str]]] = {}
    for each, module in (owner for name in names for owner in _owners(name, installed, python)):
        named.setdefault(each.name, (each, []))[1].extend(filter(None, [module]))
    plans = [(each, plan(each, modules)) for each, modules in named.values()]
    if not names:
        plans = [(each, planned) for each in installed if (planned := plan(each)).binaries]
    seen = trials.load(python, [each for _, each in plans]) if plans else []
    return [Tried(*pair, each) for pair, each in zip(plans, seen, strict=True)]


def _owners(
    name: str, installed: Sequence[Distribution], python: str
) -> list[tuple[Distribution, str | None]]:
    """Each with the module to import, unless `name` is the distribution's own."""
    if owners := [each for each in installed if name.partition(".")[0] in each.top_level]:
        return [(each, name) for each in owners]
    wanted = canonicalize_name(name)
    if owners := [each for each in installed if canonicalize_name(each.name) == wanted]:
        return [(each, None) for each in owners]
    if not re.fullmatch(r"\w[\w.-]*", name):
        fix = "Name it as `import` does. `extmatrix audit` checks a file."
        raise InputError(f"{name!r} is not the name of a module.", fix)
    return [(distributions.outside_any(python, name), name)]


def judge_extension(tried: Tried, facts: Facts) -> Extension:
    distribution, seen = tried.distribution, tried.seen
    paths = {str(file): path for path, file in distribution.libraries.items()}
    finding = None
    for found in chain(
        _binary_failures(tried, paths, facts),
        _import_failure(tried, facts),
        _not_built(tried),
        _device_code(seen, facts),
        () if tried.plan.is_stable else _other_torch(distribution, facts.python),
    ):
        if found.severity == "error":
            finding = found
            break
        finding = finding or found
    binaries = (
        Binary(paths[file], file in seen.asked, failure.text if failure else None)
        for file, failure in seen.outcomes.items()
    )
    return Extension(distribution, tuple(binaries), finding)


def _binary_failures(tried: Tried, paths: Mapping[str, str], facts: Facts) -> Iterator[Finding]:
    seen = tried.seen
    families = {file: variant_family(paths[file]) for file in seen.outcomes}
    loaded = {families[file] for file, failure in seen.outcomes.items() if not failure}
    chosen = {families[file] for file, failure in seen.asked.items() if not failure}
    folders = {Path(file).parent for file in seen.asked}
    # The likeliest to be meant for this machine comes first, and speaks for its variants.
    order = sorted(families, key=lambda f: (f not in seen.asked, Path(f).parent not in folders))
    told = set()
    for file in order:
        asked, failure, family = file in seen.asked, seen.outcomes[file], families[file]
        # What the package asked for is excused only if the package itself went on to a variant.
        excused = family in chosen and not seen.import_failure if asked else family in loaded
        if not failure or excused or (family in told and not asked):
            continue
        told.add(family)
        why = _explain(file, failure, facts.python)
        is_unlinked = why.cause == "library-missing" and _LOST_SYMBOL.search(failure.text)
        is_unused = chosen and not (asked or tried.plan.is_named or is_unlinked)
        if is_unused and why.cause in ("library-missing", "no-gpu"):
            continue  # a back end for something that this machine does not have
        doubt = None
        if why.cause == "no-gpu" and not facts.gpus:
            doubt = "It needs a GPU's driver, so it was not checked."
        elif why.cause == "timeout":
            doubt = "It may only be slow, as on a busy machine or a network disk."
        elif chosen and not asked:
            doubt = "Its package loads others and did not ask for this one, which may be optional."
        elif is_unlinked:
            doubt = None if asked else "torch has that symbol, and the package may expose it later."
        elif why.cause in BUILT_FOR_ANOTHER or failure.cause or (asked and seen.import_failure):
            pass
        elif loaded:
            doubt = "Its other binaries load, so this one may be optional."
        elif not asked and _lies_in(facts.python, failure):
            doubt = "That library is installed, and the package may load it when it is needed."
        message = f"{paths[file]} does not load. {doubt or why.message}"
        yield Finding(why.cause, "warning" if doubt else "error", message, why.fix, failure.text)


def _explain(file: str, failure: Failure, python: Python) -> Finding:
    """The loader stops at its first complaint, which for a binary of another CPU is even false."""
    assert python.torch
    found = _diagnose(failure, python)
    if found.cause in BUILT_FOR_ANOTHER:
        return found
    library = Path(python.torch.folder, "lib", "libtorch_cpu.so")
    if library.exists():  # the audit reads only Linux's binaries
        try:
            facts = audit.read([Path(file)])
        except InputError as error:
            unread = Finding("stale-cache", "error", error.message, error.fix)
            return unread if found.cause in VAGUE_CAUSES else found
        audited = audit.judge(facts, audit.torch_target(library.parent)).findings
        if proof := first_error(each for each in audited if each.cause in BUILT_FOR_ANOTHER):
            return proof
    runtime = re.search(
        r"lib(?:cudart|nvrtc|cublas|cublasLt)\.so\.(\d+)[.\d]*: cannot open", failure.text
    )
    cuda = compat.cuda_of_build(python.torch.build)
    if runtime and cuda != "none" and compat.minor(cuda)[0] != int(runtime[1]):
        message = f"It was built for CUDA {runtime[1]}, and this torch for CUDA {cuda}."
        return Finding("cuda-version-mismatch", "error", message)
    return found


def _diagnose(failure: Failure, python: Python) -> Finding:
    assert python.torch
    if failure.cause:
        return Finding(failure.cause, "error", failure.text)
    # torch does not load its libraries with RTLD_GLOBAL, so a binary must link those it uses.
    lost = _LOST_SYMBOL.search(failure.text)
    if lost and (library := library_with(lost[1], Path(python.torch.folder, "lib"))):
        message = f"torch has that symbol in {library}, which the binary is not linked against."
        fix = f"If it fails in use, its build must link {library}."
        return Finding("library-missing", "error", message, fix)
    known = {"torch": python.torch.version, "python": python.version.rpartition(".")[0]}
    # As in a cell, the fix comes without a command: we know the source, and a log does not.
    found = first_error(diagnose_text(failure.text, known | {"in_cell": "yes"}))
    if "was built for another Python" in failure.text:
        found = Finding("python-abi-mismatch", "error", "It was built for another Python.")
    if not found or found.cause == "unrecognised":
        return Finding("unrecognised", "error", "No rule knows why.")
    return found


def _lies_in(python: Python, failure: Failure) -> bool:
    lost = _LOST_LIBRARY.search(failure.text)
    return bool(lost and any(any(Path(site).rglob(lost[1])) for site in python.site))


def _import_failure(tried: Tried, facts: Facts) -> Iterator[Finding]:
    if not (failure := tried.seen.import_failure):
        return
    why = _diagnose(failure, facts.python)
    if why.cause == "timeout":
        yield Finding(why.cause, "warning", "Its import may only be slow.", "", failure.text)
    elif why.cause == "no-gpu" and not facts.gpus:
        message = "It needs a GPU to be imported, so it was not checked."
        yield Finding(why.cause, "warning", message, "", failure.text)
    elif other := _other_package(failure, tried, facts.python):
        message = f"Its import fails within another package, {other}."
        severity: Severity = "error" if tried.plan.is_named else "warning"
        yield Finding("dependency-failed", severity, message, f"Mend {other} first.", failure.text)
    else:
        yield Finding(
            why.cause, "error", f"It cannot be imported. {why.message}", why.fix, failure.text
        )


def _other_package(failure: Failure, tried: Tried, python: Python) -> str | None:
    """The installed package, if not one of its own, whose import is the one that failed."""
    file, own = Path(failure.importing or ""), (*tried.distribution.top_level, *tried.plan.imports)
    inside = (file.relative_to(site) for site in python.site if file.is_relative_to(site))
    top = next((path.parts[0].partition(".")[0] for path in inside), None)
    return None if top in {name.partition(".")[0] for name in own} else top


def _not_built(tried: Tried) -> Iterator[Finding]:
    if tried.distribution.version and not tried.plan.binaries:
        message = "It has no compiled code. If it should have, its build left that out."
        yield Finding("extension-not-built", "warning", message)


def _device_code(seen: Seen, facts: Facts) -> Iterator[Finding]:
    """Any code for a GPU will do, as many packages have a file for each generation."""
    gpus = {Arch.parse(gpu.arch) for gpu in facts.gpus if gpu.arch}
    driver = facts.driver and effective_driver(facts.driver, facts.driver_cuda)
    files = (Path(file) for file, failure in seen.outcomes.items() if gpus and not failure)
    lacking, images = set(gpus), set[Image]()
    try:
        for fatbin in (fatbin for file in files for fatbin in each_fatbin(file)):
            images |= fatbin.images
            code = arch_list(image for image in images if _driver_takes(image, driver))
            lacking = {gpu for gpu in lacking if not compat.code_kind(code, gpu)}
            if fatbin.unread or not lacking:
                return
    except InputError:  # it loads, so it is only we who cannot read it
        return
    if not images:
        return
    code, gpu = arch_list(images), min(lacking)
    cause, why = "no-kernel-image", f"it holds only {describe(code)}"
    if compat.code_kind(code, gpu):
        cause, why = "ptx-too-new", f"driver {driver} is too old to compile its PTX"
    # With one GPU that works among several, the other may only drive the screen.
    severity: Severity = "error" if lacking == gpus else "warning"
    yield Finding(cause, severity, f"It loads, but cannot run on a GPU of capability {gpu}: {why}.")


def _driver_takes(image: Image, driver: str | None) -> bool:
    floor = compat.ptx_driver(image.cuda) if image.is_ptx and image.cuda else None
    return not (floor and driver) or compat.numbers(driver)[0] >= compat.numbers(floor)[0]


def _other_torch(distribution: Distribution, python: Python) -> Iterator[Finding]:
    """torch's classes change their layout between releases, and no symbol shows that."""
    assert python.torch
    here, built_for = python.torch.version, str(distribution.receipt.get("torch") or "")
    if built_for and compat.minor(built_for) != compat.minor(here):
        message = f"It loads, but was built for torch {built_for}, and may misbehave with {here}."
        yield Finding("torch-abi-mismatch", "warning", message)
    for line in distribution.requires:
        with suppress(InvalidRequirement):
            wanted = Requirement(line)
            release = ".".join(map(str, compat.numbers(here.partition("+")[0])[:3]))
            fits = any(wanted.specifier.contains(v, prereleases=True) for v in (here, release))
            if wanted.name.lower() == "torch" and not wanted.marker and not fits:
                message = f"It loads, but requires {wanted}, and may misbehave with {here}."
                yield Finding("requirement-unmet", "warning", message)
