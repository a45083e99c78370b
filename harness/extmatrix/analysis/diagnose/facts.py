"""What a log says of its versions and flags, and what follows from that."""

import re
from collections import defaultdict
from collections.abc import Iterable, Mapping

from extmatrix import compat
from extmatrix.analysis.diagnose import headers, modules, torch_names
from extmatrix.analysis.diagnose.rulebook import Rule, rulebook
from extmatrix.analysis.diagnose.scan import Hit
from extmatrix.compat import native_packages
from extmatrix.model import Arch

_VERSION = re.compile(r"\d{1,3}\.\d{1,3}(?:[.+a-z][\w.+]{0,40})?", re.ASCII)
# What a template in a library's header says when the code that uses it is wrong.
_MISUSE = re.compile(
    r"static.assert|no match|deleted function|cannot convert|invalid conversion|no instance of"
)


def of_log(hits: Iterable[Hit], known: Mapping[str, str]) -> dict[str, str]:
    seen: dict[str, list[str]] = defaultdict(list)
    for hit in sorted((hit for hit in hits if hit.kind == "fact"), key=lambda hit: hit.pattern):
        seen[hit.name].append(hit.groups.get("", "")[:200])
    facts = {name: values[0] for name, values in seen.items()}
    # A sentence may name a version that was tried, or wished for; one alone is taken as installed.
    if len({compat.minor(version) for version in seen["torch_in_words"]}) == 1:
        facts.setdefault("torch", max(seen["torch_in_words"], key=len))
    _spell_out(facts)
    facts |= {name: value for name, value in known.items() if value not in ("", "auto", "none")}
    for name in ("torch", "cuda", "torch_cuda"):
        if not _VERSION.fullmatch(facts.get(name, "")):
            facts.pop(name, None)
    if build := re.search(r"\+(cu\d{3})", facts.get("torch", "")):
        facts["torch_cuda"] = compat.cuda_of_build(build[1])
    if "+cpu" in facts.get("torch", ""):
        facts["cpu_torch"] = ""
    elif "+cu" in facts.get("torch", ""):
        facts.pop("cpu_torch", None)
    return facts | _of_commands(seen, facts.get("nvcc", ""))


def _of_commands(seen: Mapping[str, list[str]], nvcc: str) -> dict[str, str]:
    """What follows from all the compiler's commands and notes together."""
    facts = {}
    if any(headers.owner(file) is None for file in seen["instantiated_in"]):
        facts["own_instantiation"] = ""

    # The last -std on a command wins, but the lowest is the one that somebody hard-coded.
    if standards := [int(value) for value in seen["standard_flag"]]:
        lowest = min(standards, key=lambda year: (year < 90, year))
        facts["lower_standard"] = f"-std=c++{lowest:02}"
    if archs := [arch for value in seen["target"] if (arch := _arch(value))]:
        facts["oldest_arch"] = str(min(archs))
        if min(archs) < Arch(8, 0):
            facts["pre_ampere"] = ""
    if other := _other_toolkit(nvcc, seen["toolkit_folder"]):
        facts["other_toolkit"] = other
    return facts


def of_hit(hit: Hit, log: Mapping[str, str]) -> dict[str, str]:
    """The log's facts, the hit's own groups, and what the tables add to them."""
    book = rulebook()
    facts = {**log, **hit.groups}
    cuda = facts.get("cuda", "")
    if _VERSION.fullmatch(cuda) and (limit := compat.max_compiler(cuda, "gcc")):
        facts.setdefault("max_gcc", str(limit))
    if arch := _arch(facts.get("what", "")):
        facts |= _toolkits_for(arch, log, hit.evidence)
    if package := _by_start(book.header_packages, facts.get("header", "").lower()):
        facts["header_package"] = package
    return facts | _of_files(hit, facts) | _of_names(hit, log) | _of_versions(hit.groups)


def meets(rule: Rule, hit: Hit, log: Mapping[str, str]) -> bool:
    """Whether the facts are those that the rule is `given`."""
    held = of_hit(hit, log) if rule.given else {}
    return all((name.lstrip("!") in held) != name.startswith("!") for name in rule.given)


def _of_files(hit: Hit, facts: Mapping[str, str]) -> dict[str, str]:
    groups = hit.groups
    if "row" in groups and "file" in groups:
        owner = headers.owner(headers.path_in(hit.evidence, groups["file"]))
        misused = "own_instantiation" in facts and _MISUSE.search(groups["text"])
        return {"owner": owner} if owner and not misused else {}
    if "include" not in groups:
        return {}
    header = groups["include"]
    if package := native_packages.of_header(header):
        return {"conda": package}
    is_own = headers.is_own(header, hit.evidence, in_quotes="quoted" in groups)
    return {"own_header": ""} if is_own else {}


def _of_names(hit: Hit, log: Mapping[str, str]) -> dict[str, str]:
    groups = hit.groups
    if "module" in groups:
        found = modules.facts(groups["module"], groups.get("member", ""), hit.importer)
        failed = log.get("failed_package", "").replace("-", "_")
        if "member" not in groups and groups["module"] in (log.get("to_compile"), failed):
            found["compiled"] = groups["module"]
        return found
    if "api" not in groups:
        return {}
    name = ".".join(filter(None, (groups.get("api_module"), groups["api"])))
    found = {"name": name, **torch_names.facts(name, log.get("torch"))}
    if advice := _by_start(rulebook().replacements, name):
        found["replacement"] = advice
    return found


def _of_versions(groups: Mapping[str, str]) -> dict[str, str]:
    """How the torch that a package says it was built for differs from the one that is running."""
    if "newest" in groups and "running" in groups:
        past = compat.minor(groups["running"]) >= compat.minor(groups["newest"])
        return {"past_limit": ""} if past else {}
    if "built" not in groups or "running" not in groups:
        return {}
    built, _, built_for = groups["built"].partition("+")
    running, _, running_on = groups["running"].partition("+")
    if running_on == "cpu" and built_for != "cpu":
        return {"cpu_torch": ""}
    if built_for == "cpu" and running_on.startswith("cu"):
        return {"built_for_cpu": ""}
    if built != running:
        return {}
    if built_for and running_on and built_for != running_on:
        return {"other_cuda": ""}
    pythons = {groups.get("built_python"), groups.get("running_python")}
    return {"other_python": ""} if len(pythons) == 2 else {}


def _spell_out(facts: dict[str, str]) -> None:
    if facts.get("torch_cuda", "").isdecimal():
        facts["torch_cuda"] = compat.cuda_of_build(f"cu{facts['torch_cuda']}")
    if facts.get("python", "").isdecimal():
        facts["python"] = f"3.{facts['python'][1:]}"
    if "torch_cxx11_abi" in facts:
        facts["torch_cxx11_abi"] = str(int(facts["torch_cxx11_abi"] == "True"))
    if "compiler" in facts:
        facts["compiler"] = facts["compiler"].replace("c++/", "gcc-").replace("GNU ", "gcc-")
    if "old_driver" in facts:
        number = int(facts["old_driver"])
        facts["old_driver"] = f"{number // 1000}.{number % 1000 // 10}"


def _other_toolkit(nvcc: str, folders: list[str]) -> str | None:
    """A toolkit in the log that the nvcc which ran is not part of, and is not newer than."""
    if not nvcc or nvcc.startswith(("/usr/local/cuda/", "/opt/cuda/")):
        return None
    newest = max(folders, key=compat.numbers, default=None)
    if newest is None or nvcc in ("/usr/bin/nvcc", "/bin/nvcc", "/usr/lib/cuda/bin/nvcc"):
        return newest
    own = re.search(r"cuda-(\d{1,2}\.\d)", nvcc)
    return newest if own and compat.numbers(own[1]) < compat.numbers(newest) else None


def _toolkits_for(arch: Arch, log: Mapping[str, str], evidence: str) -> dict[str, str]:
    """Whether an arch that nvcc refuses is too old for it (`dropped`) or too new."""
    if arch < Arch(3, 5):
        return {"dropped": ""}
    span = compat.nvcc_span(arch)
    if span is None:
        return {}
    if span.last and arch < Arch(7, 5):
        if arch >= Arch(6, 0) and "other_toolkit" in log:
            dropped = False  # the version in the log is then the other toolkit's
        elif "cuda" in log:
            dropped = compat.minor(log["cuda"]) > compat.minor(span.last)
        else:  # CUDA 13, which dropped these, words its refusal differently
            dropped = arch < Arch(5, 0) or "is not defined" not in evidence
        if dropped:
            return {"dropped": "", "last_cuda": span.last}
    return {"first_cuda": span.first} if span.first else {}


def _arch(text: str) -> Arch | None:
    try:
        return Arch.parse(text)
    except ValueError:
        return None


def _by_start(table: Mapping[str, str], name: str) -> str | None:
    return next((value for start, value in table.items() if name.startswith(start)), None)
