"""What comes of a reproduction: a row for the matrix, and a reply for the user."""

import json
from collections.abc import Iterator, Sequence

from extmatrix.model import Cell, CellResult, Finding, Status, first_error
from extmatrix.reports.render.text import code, markdown
from extmatrix.triage.repro.reported import Reported

_MOST_FINDINGS = 5


def _axes(cell: Cell) -> dict[str, str]:
    axes = {"extension": cell.extension.name, "torch": cell.torch, "cuda": cell.cuda}
    axes |= {"compiler": cell.compiler, "python": cell.python}
    return axes | ({"arch": cell.arch} if cell.uses_cuda else {})


def matrix_row(cell: Cell) -> str:
    """A YAML list item. Every value is quoted, so that no tool reads 2.10 as 2.1."""
    pairs = (f"{key}: {json.dumps(value)}" for key, value in _axes(cell).items())
    return f"- {{{', '.join(pairs)}}}"


def reply(
    reported: Reported,
    findings: Sequence[Finding],
    cell: Cell,
    differences: Sequence[str],
    result: CellResult | None,
) -> str:
    """Markdown. Whatever came from the report or a log is escaped."""
    faults = [finding for finding in findings if finding.severity != "info"][:_MOST_FINDINGS]
    parts = ["Thanks for the report. This is the environment that I read in it:", _table(reported)]
    if faults:
        parts += ["**What is wrong**", "\n".join(map(_item, faults))]
    else:
        parts.append("Nothing is known to be wrong with that combination.")
    if result:
        parts += _outcome(cell, result, faults)
        if changed := [text for text in differences if "not in the report" not in text]:
            parts += [
                "My build differs from yours:",
                "\n".join(f"- {markdown(t)}" for t in changed),
            ]
    if wanted := _questions(reported, cell, bool(first_error(findings))):
        parts.append(f"Could you also paste {' and '.join(wanted)}?")
    return "\n\n".join(parts) + "\n"


def _table(reported: Reported) -> str:
    columns = {
        "torch": reported.torch,
        "torch's build": reported.torch_build,
        "nvcc": reported.cuda,
        "compiler": reported.compiler,
        "Python": reported.python,
        "GPU": ", ".join(map(str, reported.gpus)),
        "driver": reported.driver,
    }
    values = [markdown(value or "?") for value in columns.values()]
    return "\n".join(f"| {' | '.join(row)} |" for row in (columns, ["---"] * len(columns), values))


def _item(finding: Finding) -> str:
    fix = f" **Fix:** {markdown(finding.fix, 800)}" if finding.fix else ""
    return f"- {markdown(finding.message, 800)}{fix}"


def _outcome(cell: Cell, result: CellResult, faults: Sequence[Finding]) -> Iterator[str]:
    setting = ", ".join(f"{key} {value}" for key, value in list(_axes(cell).items())[1:])
    what = f"{code(cell.extension.name)} with {markdown(setting)}"
    error = first_error(result.findings)
    if result.status is Status.FAILED and error:
        step = result.stopped_at.name if result.stopped_at else "build"
        if any(fault.cause == error.cause for fault in faults):
            yield f"**I reproduced it:** {what} fails at the {step} step ({code(error.cause)})."
        else:
            yield f"**It fails for me too:** {what} stops at the {step} step."
            yield _item(error)
        if error.evidence:
            yield f"> {markdown(error.evidence)}"
    elif result.status is Status.PASSED:
        yield f"**I could not reproduce it:** {what} builds and passes its tests."
    elif result.status is Status.BUILT:
        why = markdown(result.findings[0].message) if result.findings else ""
        yield f"**The build works for me:** {what} builds and loads. {why}".rstrip()
    else:
        yield f"I have not been able to try {what} yet."


def _questions(reported: Reported, cell: Cell, explained: bool) -> list[str]:
    wanted = []
    if not (reported.torch and reported.python and (reported.compiler or explained)):
        wanted.append("the output of `python -m torch.utils.collect_env`")
    no_toolkit = not reported.cuda and "nvcc" not in reported.lacks
    if cell.uses_cuda and (no_toolkit or reported.cuda_is_prose):
        wanted.append("the output of `nvcc -V`")
    if not explained:
        wanted.append("the whole log of the failure")
    return wanted
