"""From all that matched to a short list of findings, the root cause first."""

import re
from bisect import bisect_right
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace

from extmatrix.analysis.diagnose import facts, linking, meanings, outcome
from extmatrix.analysis.diagnose.asides import without_asides
from extmatrix.analysis.diagnose.ranking import COMPILE_ERRORS, Fault, ranked
from extmatrix.analysis.diagnose.rulebook import ERROR_ROLES, rulebook
from extmatrix.analysis.diagnose.scan import Hit, Place
from extmatrix.model import Finding

_MOST_FILES = 3
_LONGEST_GAP = 400
_ONLY_SAY_WHERE = ("setup-script", "script-exception", "test-failed")
_SOURCE_LINE = re.compile(r".{1,300}?\.\w{1,4}[:(]\d+(?=[:,)])")
_LINK_FAILED = re.compile(r"undefined reference|ld returned|linker command failed")


def judge(hits: Sequence[Hit], known: Mapping[str, str]) -> list[Finding]:
    rules = rulebook().rules
    log = facts.of_log(hits, known)
    matched = _first_rule_of_each_line(hits, log)
    kept, errors = _standing(matched, hits)
    if not any(_explains(hit) for hit in errors):
        kept, errors = _standing(_with_meanings(hits, matched, log), hits)
    matched = kept
    latent = [hit for hit in matched if rules[hit.name].role == "latent"]
    notes = [hit for hit in matched if not _is_error(hit) and rules[hit.name].role != "latent"]
    marks = [hit for hit in hits if hit.kind == "outcome"]

    faults: list[Fault] = []
    if errors:
        units = [mark.place for mark in marks if mark.name == "unit"]
        errors = sorted(_without_cascades(errors, units) + latent, key=lambda hit: hit.place)
        build_failed = any(mark.name == "stopped" for mark in marks)
        faults = ranked(_faults(errors, log), _faults(notes, log), build_failed=build_failed)
    # A hint is too weak to stand beside an error, or in a log of something that worked.
    if errors or any(mark.name in ("built", "tested") for mark in marks):
        notes = [hit for hit in notes if hit.voice != "hinted"]
    findings = [fault.finding for fault in faults]
    for fault in _faults(notes if errors else notes + latent, log):
        if all(fault.finding.cause != finding.cause for finding in findings):
            findings.append(replace(fault.finding, severity="warning"))
    return findings


def _standing(matched: Sequence[Hit], hits: Sequence[Hit]) -> tuple[list[Hit], list[Hit]]:
    """The hits that the program did not go on from, and the errors of them that stand."""
    printed = [hit for hit in matched if _is_error(hit) and hit.voice == "printed"]
    kept = without_asides(matched, [hit for hit in printed if hit.name != "report-complains"], hits)
    return kept, outcome.standing([hit for hit in kept if _is_error(hit)], hits)


def _is_error(hit: Hit) -> bool:
    return rulebook().rules[hit.name].role in ERROR_ROLES and hit.voice not in ("warned", "hinted")


def _explains(hit: Hit) -> bool:
    is_cause = rulebook().rules[hit.name].role == "cause"
    is_compile_error = hit.name in COMPILE_ERRORS and not _is_directive(hit)
    return hit.voice == "printed" and (is_cause or is_compile_error)


def _is_directive(hit: Hit) -> bool:
    """An #error is in a project's own words, although the compiler prints it."""
    return hit.name in COMPILE_ERRORS and "#error" in hit.evidence


def _with_meanings(
    hits: Sequence[Hit], matched: Sequence[Hit], log: Mapping[str, str]
) -> list[Hit]:
    """Add what the statements mean that no rule has explained."""
    rules = rulebook().rules
    understood = {
        hit.place
        for hit in matched
        if rules[hit.name].cause != "unrecognised"
        and hit.name not in _ONLY_SAY_WHERE
        and not _is_directive(hit)
    }
    statements = [hit for hit in hits if hit.kind == "statement" and hit.place not in understood]
    statements.sort(key=lambda hit: (hit.place, hit.name != "raised"))
    failures = {hit.place for hit in matched if hit.name == "test-failed" or _is_directive(hit)}
    found = [
        # What a test or an #error says is no guess at the cause: it takes the failure's place.
        replace(hit, voice="printed") if hit.place in failures else hit
        for hit in meanings.inferred(statements, log)
        if hit.voice == "inferred" or hit.place not in failures
    ]
    replaced = failures & {hit.place for hit in found}
    kept = [hit for hit in matched if hit.place not in replaced]
    return sorted(kept + found, key=lambda hit: hit.place)


def _first_rule_of_each_line(hits: Sequence[Hit], log: Mapping[str, str]) -> list[Hit]:
    rules = rulebook().rules
    order = {name: index for index, name in enumerate(rules)}
    claimed: dict[Place, Hit] = {}
    for hit in sorted(
        (hit for hit in hits if hit.kind == "rule"),
        key=lambda hit: (hit.place, order[hit.name], hit.pattern),
    ):
        if hit.place not in claimed and facts.meets(rules[hit.name], hit, log):
            claimed[hit.place] = hit
    return list(claimed.values())


def _without_cascades(errors: Sequence[Hit], units: Sequence[Place]) -> list[Hit]:
    """Drop the compile errors that follow from another: in its file's output, or in headers."""
    rules = rulebook().rules
    causes = [h for h in errors if h.voice == "printed" and rules[h.name].role == "cause"]
    explained = {_source_line(hit) for hit in causes} - {None}
    derailed = set()
    kept: list[Hit] = []
    compile_failed = bool(causes)
    for hit in errors:
        rule, unit = rules[hit.name], bisect_right(units, hit.place)
        if hit.voice == "printed":
            if hit.name in COMPILE_ERRORS:
                if (
                    unit in derailed
                    or _source_line(hit) in explained
                    or (compile_failed and hit.name == "library-header-error")
                ):
                    continue
                compile_failed = True
            elif rule.cascades and unit in derailed:
                continue
            if rule.cascades or hit.name == "library-header-error":
                derailed.add(unit)
        kept.append(hit)
    return kept


def _source_line(hit: Hit) -> str | None:
    match = _SOURCE_LINE.match(hit.evidence)
    return match[0] if match else None


def _faults(hits: Sequence[Hit], log: Mapping[str, str]) -> list[Fault]:
    """One fault for each cause, or for each file with a plain compile error."""
    rules = rulebook().rules
    folded: dict[tuple[str, str, str], list[Hit]] = {}
    for hit in hits:
        rule = rules[hit.name]
        if rule.message:
            key = rule.cause if rule.role == "cause" else rule.name
            file = hit.groups["file"] if rule.name == "compile-error" else ""
            folded.setdefault((key, file, hit.voice), []).append(hit)
    faults = [_fault(repeats, log) for repeats in _first_files(folded.values())]
    unlinked = [hit for hit in hits if not rules[hit.name].message]
    printed = [hit for hit in unlinked if hit.voice == "printed"]
    for hit, finding in linking.findings(printed or unlinked, log):
        located = replace(finding, evidence=hit.evidence, line=hit.place.line)
        # A library that the linker warned of is the cause once the link has failed for it.
        linked = any(_LINK_FAILED.search(other.evidence) for other in hits)
        rule = replace(rules[hit.name], role="cause") if linked else rules[hit.name]
        faults.append(Fault(hit, rule, located))
    return sorted(faults, key=lambda fault: fault.hit.place)


def _first_files(folds: Iterable[list[Hit]]) -> Iterator[list[Hit]]:
    """Of the compile errors, those of the first few files."""
    files = 0
    for repeats in folds:
        if repeats[0].name == "compile-error":
            if files >= _MOST_FILES:
                continue
            files += 1
        yield repeats


def _fault(repeats: Sequence[Hit], log: Mapping[str, str]) -> Fault:
    hit = repeats[0]
    rule = rulebook().rules[hit.name]
    values = facts.of_hit(hit, log)
    message = " ".join(_filled(rule.message, values))
    others = len({other.evidence for other in repeats}) - 1
    if others and rule.name == "compile-error":
        message += f" ({others} more in this file)"
    fix = " ".join(_filled(rule.fix, values))
    return Fault(
        hit, rule, Finding(rule.cause, "error", message, fix, hit.evidence, hit.place.line)
    )


def _filled(sentences: Sequence[str], values: Mapping[str, str]) -> Iterator[str]:
    for sentence in sentences:
        parts = re.split(r"\{(\w+)\}", sentence)
        if all(name in values for name in parts[1::2]):
            parts[1::2] = [values[name][:_LONGEST_GAP] for name in parts[1::2]]
            yield "".join(parts)
