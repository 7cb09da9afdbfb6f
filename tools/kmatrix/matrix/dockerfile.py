"""Read kmatrix's own docker/Dockerfile, whole or one stage at a time.

`render` is the only way that text from a user's matrix gets into that file.
"""

import json
import re
from collections.abc import Mapping, Sequence
from functools import cache

from kmatrix.resources import DOCKER

_SETTINGS = "# kmatrix: settings"


@cache
def _template() -> str:
    return (DOCKER / "Dockerfile").read_text()


def render(
    env: Mapping[str, str],
    path: Sequence[str] = (),
    entrypoint: Sequence[str] = (),
    *,
    cache_mount: str | None = None,
) -> str:
    """Return the Dockerfile with lines for these variables, `PATH` folders and entry point.

    They have to be written into the text, since build arguments cannot name a variable.
    `cache_mount` is the id of another cache mount than the one that all builds share.
    """
    lines = [f'ENV {name}="{_escaped(value)}"' for name, value in env.items()]
    if path:
        lines.append(f'ENV PATH="{_escaped(":".join(path))}:$PATH"')
    if entrypoint:
        lines += [f"ENTRYPOINT {json.dumps(list(entrypoint))}", "CMD []"]
    text = _template()
    if cache_mount:
        text = text.replace("type=cache,id=kmatrix,", f"type=cache,id={cache_mount},")
    return text.replace(_SETTINGS, "\n".join(lines))


def _escaped(text: str) -> str:
    return re.sub(r'([\\"$])', r"\\\1", text)


def stage_lines(text: str, name: str) -> list[str]:
    """Return one stage of a rendered Dockerfile from its FROM line on, without its comments."""
    stages = re.split(r"(?m)^(?=FROM )", text)
    stage = next(each for each in stages if re.match(rf"FROM \S+ AS {name}\n", each))
    return [line for line in stage.split("\n") if line and not line.startswith("#")]


@cache
def stage_text(name: str) -> str:
    """Return the text of one stage as keys hash it: with no comments and no settings."""
    return "\n".join(stage_lines(_template(), name))
