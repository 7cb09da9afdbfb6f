"""The static site: the grids, and a page for each cell. Each page is whole in one file."""

import base64
import hashlib
import re
from collections.abc import Iterator
from datetime import UTC, datetime
from pathlib import Path
from typing import Any
from urllib.parse import quote

from jinja2 import Environment, FileSystemLoader, StrictUndefined
from markupsafe import Markup

from kmatrix.console.text import counted, duration
from kmatrix.records.summary import CellSummary
from kmatrix.report.grid import details, speeds
from kmatrix.report.grid.engines import trials
from kmatrix.report.grid.model import Grid, commit, revision
from kmatrix.report.grid.wording import inert, line

INDEX = "index.html"
CELLS = "cells"
SIGNATURE = '<meta name="generator" content="kmatrix report">'
_TEMPLATES = Path(__file__).with_name("templates")


def pages(sheet: Grid) -> Iterator[tuple[str, str]]:
    """Each page's path and text. The index is last, so that it never links to a missing page."""
    templates = _environment()
    for card in (*sheet.cards, *sheet.earlier):
        yield _path(card), templates.get_template("cell.html").render(sheet=sheet, card=card)
    yield INDEX, templates.get_template(INDEX).render(sheet=sheet)


def _path(card: CellSummary) -> str:
    which = f"~{(card.image or '')[-12:]}" if card.superseded else ""
    return f"{CELLS}/{quote(card.cell + which, safe='')}.html"


def _when(created: str) -> str:
    try:
        return f"{datetime.fromisoformat(created).astimezone(UTC):%Y-%m-%d %H:%M} UTC"
    except (ValueError, OverflowError):
        return created


def _quoted(message: str) -> Markup:
    """A finding puts names between backticks."""
    parts = re.split(r"`([^`\s]+)`", inert(message))
    code = Markup("<code>{}</code>")
    return Markup().join(code.format(part) if at % 2 else part for at, part in enumerate(parts))


def _shown(value: Any) -> str:
    return value if isinstance(value, Markup) else inert(str(value))


def _environment() -> Environment:
    templates = Environment(
        loader=FileSystemLoader(_TEMPLATES),
        autoescape=True,
        undefined=StrictUndefined,
        finalize=_shown,
        trim_blocks=True,
        lstrip_blocks=True,
        auto_reload=False,
    )
    style, script = ((_TEMPLATES / name).read_text("utf-8") for name in ("site.css", "site.js"))
    templates.globals.update(
        signature=Markup(SIGNATURE),
        style=Markup(style),
        script=Markup(script),
        # The browser then runs nothing else and fetches nothing, whatever a page holds.
        policy=f"default-src 'none'; img-src data:; base-uri 'none'; form-action 'none'; "
        f"style-src {_hash(style)}; script-src {_hash(script)}",
        details=details,
        devices=speeds.devices,
        trials=trials,
    )
    templates.filters.update(
        commit=commit,
        counted=counted,
        duration=duration,
        figure=speeds.figure,
        href=lambda card: quote(_path(card)),
        line=line,
        quoted=_quoted,
        revision=revision,
        when=_when,
    )
    return templates


def _hash(text: str) -> str:
    return f"'sha256-{base64.b64encode(hashlib.sha256(text.encode()).digest()).decode()}'"
