"""Writes docs/reference/commands.md from the commands: python tests/docs/command_reference.py"""

from pathlib import Path

import typer

from extmatrix import cli

PAGE = Path(__file__).parents[2] / "docs/reference/commands.md"
OPENING = """\
# Commands

This page is generated from the commands' own help. [Running](running.md) has the exit statuses.
"""


def row(parameter):
    choices = ", ".join(f"`{each}`" for each in getattr(parameter.type, "choices", ()))
    if parameter.param_type_name == "argument":
        name = (parameter.metavar or parameter.name.upper()).strip("[].")
        name += "..." * (parameter.nargs == -1)
    else:
        value = "" if parameter.is_flag else f" {parameter.metavar or parameter.name.upper()}"
        name = ", ".join(parameter.opts) + value
    notes = [parameter.help or "", choices and f"One of {choices}."]
    if parameter.default not in (None, False, "", (), []):
        notes.append(f"The default is `{getattr(parameter.default, 'value', parameter.default)}`.")
    if parameter.envvar:
        notes.append(f"`{parameter.envvar}` sets it too.")
    cells = (f"`{name}`", " ".join(filter(None, notes)))
    return "| " + " | ".join(cell.replace("|", "\\|") for cell in cells) + " |"


def render():
    sections, first_seen = [OPENING], {}
    for name, command in typer.main.get_command(cli._application([])).commands.items():
        rows, shared = [], {}
        for parameter in command.params:
            if not parameter.hidden:
                text = row(parameter)
                if (earlier := first_seen.setdefault(text, name)) == name or "`-" not in text[:5]:
                    rows.append(text)
                else:
                    shared.setdefault(earlier, []).append(f"`{parameter.opts[-1]}`")
        sections.append(f"## {name}\n\n{command.help}\n")
        if rows:
            sections.append("\n".join(["| argument | meaning |", "|---|---|", *rows, ""]))
        if takes := [f"{', '.join(flags)} as [{c}](#{c}) does" for c, flags in shared.items()]:
            sections.append(f"It takes {'; '.join(takes)}.\n")
    return "\n".join(sections)


if __name__ == "__main__":
    PAGE.write_text(render())
