"""index.html: one file that needs no network. Its top needs no script either."""

import base64
import hashlib
import re
from functools import cache
from importlib.resources import files
from typing import Any
from urllib.parse import quote

from jinja2 import Environment, FunctionLoader, StrictUndefined, Template
from markupsafe import Markup, escape

from extmatrix.reports.compare import KERNEL_LABELS, KERNEL_WARNINGS, LABELS
from extmatrix.reports.dates import when
from extmatrix.reports.render.kernels import kernel_tables
from extmatrix.reports.render.logs import Logs
from extmatrix.reports.render.overview import Overview
from extmatrix.reports.render.payload import payload
from extmatrix.reports.render.text import clean, clip, count
from extmatrix.reports.render.timeline import timeline

_SCRIPTS = ("dom.js", "data.js", "grid.js", "plots.js", "cell.js", "main.js")
_STYLES = ("page.css", "explore.css", "timeline.css")


def _asset(name: str) -> str:
    return (files("extmatrix.reports.render") / "assets" / name).read_text(encoding="utf-8")


def _cleaned(value: Any) -> Any:
    return clean(value) if type(value) is str else value


def _advice(text: str) -> Markup:
    """Our own advice marks commands with backticks."""
    return Markup(re.sub("`([^`]+)`", r"<code>\1</code>", str(escape(text))))


@cache
def _template() -> Template:
    environment = Environment(
        loader=FunctionLoader(_asset),
        autoescape=True,
        finalize=_cleaned,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {
        "advice": _advice,
        "clip": clip,
        "count": count,
        "when": when,
        "in_url": lambda text: quote(clean(text), safe=""),
    }
    script = '"use strict";\n' + "\n".join(map(_asset, _SCRIPTS))
    constants = {
        "LABELS": LABELS,
        "KERNEL_LABELS": KERNEL_LABELS,
        "KERNEL_WARNINGS": KERNEL_WARNINGS,
        "kernel_tables": kernel_tables,
        "style": Markup("\n".join(map(_asset, _STYLES))),
        "script": Markup(script),
        "script_hash": base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
    }
    return environment.from_string(_asset("index.html.j2"), constants)


def render_page(view: Overview, logs: Logs) -> str:
    data = Markup(payload(view, logs))
    return _template().render(view=view, run=view.run, data=data, timeline=timeline(view.cells))
