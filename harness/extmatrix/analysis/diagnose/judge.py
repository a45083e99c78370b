"""From all that matched to a short list of findings, the root cause first."""

import re
from bisect import bisect_right
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

from extmatrix.analysis.diagnose import facts, linking, outcome
from extmatrix.analysis.diagnose.rulebook import ERROR_ROLES, Rule, rulebook
from extmatrix.analysis.diagnose.scan import Hit, Place
from extmatrix.model import Finding

_MOST_FILES = 3
_LONGEST_GAP = 400
_COMPILE_ERRORS = ("compile-error", "header-missing", "half-operators")
_SOURCE_LINE = re.compile(r".{1,300}?\.\w{1,4}[:(]\d+(?=[:,)])")
_LINK_FAILED = re.compile(r"undefined reference|ld returned|linker command failed")
_LIBRARY_HEADER = re.compile(
    r"torch[\\/]+include|/usr/(?:include|lib)|include[\\/]+(?:c\+\+|crt|cub|thrust|cuda|cccl)\b"
    r"|cuda[\d.-]*/(?:include|targets|bin)|MSVC[\\/]|Toolkit[\\/]+CUDA"
)


@dataclass(frozen=True)
class _Fault:
    hit: Hit
    rule: Rule
    finding: Finding


def judge(hits: Sequence[Hit], known: Mapping[str, str]) -> list[Finding]:
    rules = rulebook().rules
    log = facts.of_log(hits, known)
    matched = _first_rule_of_each_line(hits, log)
    errors = outcome.standing([h for h in matched if rules[h.name].role in ERROR_ROLES], hits)
    latent = [hit for hit in matched if rules[hit.name].role == "latent"]
    notes = [hit for hit in matched if rules[hit.name].role in ("suspect", "warning")]

    faults: list[_Fault] = []
    if errors:
        units = [hit.place for hit in hits if hit.kind == "outcome" and hit.name == "unit"]
        errors = sorted(_without_cascades(errors, units) + latent, key=lambda hit: hit.place)
        faults = _ranked(_faults(errors, log), _faults(notes, log))
    told = {fault.finding.cause for fault in faults}
    warnings = _faults(notes if errors else notes + latent, log)
    return [fault.finding for fault in faults] + [
        replace(fault.finding, severity="warning")
        for fault in warnings
        if fault.finding.cause not in told
    ]


def _first_rule_of_each_line(hits: Sequence[Hit], log: Mapping[str, str]) -> list[Hit]:
    rules = rulebook().rules
    order = {name: index for index, name in enumerate(rules)}
    claimed: dict[Place, Hit] = {}
    for hit in sorted(
        (hit for hit in hits if hit.kind == "rule"),
        key=lambda hit: (hit.place, order[hit.name], hit.pattern),
    ):
        if hit.place not in claimed and _is_given(rules[hit.name], hit, log):
            claimed[hit.place] = hit
    return list(claimed.values())


def _is_given(rule: Rule, hit: Hit, log: Mapping[str, str]) -> bool:
    held = facts.of_hit(hit, log) if rule.given else {}
    return all((name.lstrip("!") in held) != name.startswith("!") for name in rule.given)


def _without_cascades(errors: Sequence[Hit], units: Sequence[Place]) -> list[Hit]:
    """Drop the compile errors that follow from another: in its file's output, or in headers."""
    rules = rulebook().rules
    causes = [hit for hit in errors if rules[hit.name].role == "cause"]
    explained = {_source_line(hit) for hit in causes} - {None}
    derailed = set()
    kept = []
    for hit in errors:
        rule, unit = rules[hit.name], bisect_right(units, hit.place)
        if hit.name in _COMPILE_ERRORS:
            if (
                unit in derailed
                or _source_line(hit) in explained
                or (causes and _is_in_library(hit))
            ):
                continue
        elif rule.cascades and unit in derailed:
            continue
        if rule.cascades:
            derailed.add(unit)
        kept.append(hit)
    return kept


def _source_line(hit: Hit) -> str | None:
    match = _SOURCE_LINE.match(hit.evidence)
    return match[0] if match else None


def _is_in_library(hit: Hit) -> bool:
    return hit.name == "compile-error" and bool(
        _LIBRARY_HEADER.search(hit.evidence.partition("error")[0])
    )


def _faults(hits: Sequence[Hit], log: Mapping[str, str]) -> list[_Fault]:
    """One fault for each cause, or for each file with a plain compile error."""
    rules = rulebook().rules
    folded: dict[tuple[str, str], list[Hit]] = {}
    for hit in hits:
        rule = rules[hit.name]
        if rule.message:
            key = rule.cause if rule.role == "cause" else rule.name
            file = hit.groups["file"] if rule.name == "compile-error" else ""
            folded.setdefault((key, file), []).append(hit)
    faults = [_fault(repeats, log) for repeats in _first_files(folded.values())]
    for hit, finding in linking.findings([h for h in hits if not rules[h.name].message], log):
        located = replace(finding, evidence=hit.evidence, line=hit.place.line)
        # A library that the linker warned of is the cause once the link has failed for it.
        linked = any(_LINK_FAILED.search(other.evidence) for other in hits)
        rule = replace(rules[hit.name], role="cause") if linked else rules[hit.name]
        faults.append(_Fault(hit, rule, located))
    return sorted(faults, key=lambda fault: fault.hit.place)


def _first_files(folds: Iterable[list[Hit]]) -> Iterator[list[Hit]]:
    """Of the compile errors, the first, and those of a few more of the project's own files."""
    files = 0
    for repeats in folds:
        if repeats[0].name == "compile-error":
            if files >= _MOST_FILES or (files and _is_in_library(repeats[0])):
                continue
            files += 1
        yield repeats


def _fault(repeats: Sequence[Hit], log: Mapping[str, str]) -> _Fault:
    hit = repeats[0]
    rule = rulebook().rules[hit.name]
    values = facts.of_hit(hit, log)
    message = " ".join(_filled(rule.message, values))
    others = len({other.evidence for other in repeats}) - 1
    if others and rule.name == "compile-error":
        message += f" ({others} more in this file)"
    fix = " ".join(_filled(rule.fix, values))
    return _Fault(
        hit, rule, Finding(rule.cause, "error", message, fix, hit.evidence, hit.place.line)
    )


def _filled(sentences: Sequence[str], values: Mapping[str, str]) -> Iterator[str]:
    for sentence in sentences:
        parts = re.split(r"\{(\w+)\}", sentence)
        if all(name in values for name in parts[1::2]):
            parts[1::2] = [values[name][:_LONGEST_GAP] for name in parts[1::2]]
            yield "".join(parts)


def _ranked(faults: Sequence[_Fault], notes: Sequence[_Fault]) -> list[_Fault]:
    def having(*roles: str) -> list[_Fault]:
        return [fault for fault in faults if fault.rule.role in roles]

    faults = [fault for fault in faults if not _is_hidden(fault, faults)]
    compile_errors = [fault for fault in faults if fault.rule.name in _COMPILE_ERRORS]
    named = having("cause", "plain")
    if having("cause") or compile_errors:
        named = [fault for fault in named if fault.rule.name != "setup-script"]
    named = [fault for fault in named if not _is_piece_of(fault, having("cause"))]
    # The sort is stable: compile errors keep their place among the causes.
    named.sort(key=lambda fault: fault.rule.role == "plain" and fault not in compile_errors)
    suspects = [note for note in notes if note.rule.role == "suspect"]
    if suspects and all(fault.rule.name in ("setup-script", "python-bug") for fault in named):
        named = suspects[:1] + named
    if not named:
        order = list(rulebook().rules)
        named = sorted(having("symptom"), key=lambda fault: order.index(fault.rule.name))[:1]
    told = {fault.finding.cause for fault in named}
    return named + [fault for fault in having("latent") if fault.finding.cause not in told]


def _is_piece_of(fault: _Fault, causes: Sequence[_Fault]) -> bool:
    """Where a line was cut in two, a plain rule and a cause may each start in one half."""
    return fault.rule.role == "plain" and any(
        abs(cause.hit.place.line - fault.hit.place.line) <= 1
        and (
            fault.hit.evidence[-30:] in cause.hit.evidence
            or cause.hit.evidence[:30] in fault.hit.evidence.partition("\n")[2]
        )
        for cause in causes
    )


def _is_hidden(fault: _Fault, faults: Sequence[_Fault]) -> bool:
    return any(fault.finding.cause in other.rule.hides for other in faults if other.rule.hides)
