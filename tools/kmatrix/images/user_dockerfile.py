"""A stage of the user's own Dockerfile: the images and the files that it depends on."""

import json
import re
import shlex
from collections.abc import Iterator
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from pathlib import Path

from kmatrix.errors import InputError, suggest
from kmatrix.matrix.schema import Base, Dockerfile
from kmatrix.sources import folder
from kmatrix.store import digest


@dataclass
class _UserStage:
    name: str
    needs: list[str]  # other stages, or images
    lines: list[str] = field(default_factory=list)
    copies: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class UserDockerfile:
    path: Path
    context: Path
    images: tuple[str, ...]
    key: str

    @classmethod
    def read(cls, base: Base, start: Path, where: str) -> "UserDockerfile":
        """Only the stages that the target needs count: an edit to another rebuilds nothing."""
        assert base.dockerfile
        spec, path = base.dockerfile, start / base.dockerfile.path
        context = start / spec.context if spec.context else path.parent
        try:
            text = path.read_text(encoding="utf-8-sig", errors="replace")
        except OSError as error:
            raise InputError(f"{where}: cannot read {path}: {error.strerror}") from error
        if not context.is_dir():
            raise InputError(f"{where}: the context {context} is not a folder")
        header, stages = _parse(text, spec, base.cpu)
        by_name = {key: s for at, s in enumerate(stages) for key in (str(at), s.name) if key}
        target = (spec.target or str(len(stages) - 1)).lower()
        if target not in by_name:
            hint = suggest(target, (stage.name for stage in stages if stage.name))
            raise InputError(f"{where}: {path} has no stage {spec.target or ''!r}", hint=hint)
        used, images = _closure(by_name[target], by_name, stages)
        patterns = [each for stage in used for each in stage.copies]
        names = [n for n in folder.files(context) if _is_copied(n, patterns)] if patterns else []
        content = folder.content_hash(context, names)
        lines = [header, *(stage.lines for stage in used)]
        key = digest([lines, spec.args, content, base.cpu, base.epoch])[:12]
        return cls(path, context, tuple(sorted(images - {"scratch"})), key)


def _is_copied(name: str, patterns: list[str]) -> bool:
    for pattern in (re.sub(r"^(\.?/)+|/+\.?$", "", each) for each in patterns):
        if pattern in ("", ".") or "$" in pattern:
            return True
        if fnmatchcase(name, pattern) or fnmatchcase(name, f"{pattern}/*"):
            return True
    return False


def _closure(
    target: _UserStage, by_name: dict[str, _UserStage], stages: list[_UserStage]
) -> tuple[list[_UserStage], set[str]]:
    used, images = [target], set()
    for stage in used:
        for name in stage.needs:
            other = by_name.get(name.lower())
            if other is None or other is stage:
                images.add(name)
            elif not any(other is each for each in used):
                used.append(other)
    return [stage for stage in stages if any(stage is each for each in used)], images


def _instructions(text: str) -> Iterator[str]:
    """Whole instructions; a heredoc's body stays with the one that opens it."""
    lines = iter(text.splitlines())
    pending = ""
    for line in lines:
        if not line.strip() or line.lstrip().startswith("#"):
            continue
        pending += line.rstrip().removesuffix("\\")
        if line.rstrip().endswith("\\"):
            continue
        for marker in re.findall(r"(?<![<(\w])<<-?[\"']?([A-Za-z_]\w*)", pending):
            for body in lines:
                pending += f"\n{body}"
                if body.strip() == marker:
                    break
        yield pending.strip()
        pending = ""


def _parse(text: str, spec: Dockerfile, cpu: str) -> tuple[list[str], list[_UserStage]]:
    header: list[str] = []
    stages: list[_UserStage] = []
    # BuildKit declares these itself, as in `FROM base-${TARGETARCH}`.
    platform = {"PLATFORM": f"linux/{cpu}", "OS": "linux", "ARCH": cpu}
    values = {side + key: each for side in ("TARGET", "BUILD") for key, each in platform.items()}

    def expand(word: str) -> str:
        pattern = r"\$(?:(\w+)|\{(\w+)(?::?-([^}]*))?\})"
        return re.sub(pattern, lambda m: values.get(m[1] or m[2]) or m[3] or "", word)

    for line in _instructions(text):
        keyword, _, rest = line.partition("\n")[0].replace("\t", " ").partition(" ")
        keyword, flags = keyword.upper(), re.findall(r"(?:^|\s)--(\S+)", rest)
        words = _words(re.sub(r"^(\s*--\S+)*\s*", "", rest))
        if keyword == "FROM" and words:
            stages.append(
                _UserStage(words[2].lower() if len(words) > 2 else "", [expand(words[0])])
            )
        elif keyword == "ARG" and not stages:
            for name, equals, default in (word.partition("=") for word in words):
                values[name] = spec.args.get(name, expand(default if equals else f"${name}"))
        elif stages:
            _add_inputs(stages[-1], keyword, flags, words)
        (stages[-1].lines if stages else header).append(line)
    return header, stages


def _add_inputs(stage: _UserStage, keyword: str, flags: list[str], words: list[str]) -> None:
    if keyword in ("COPY", "ADD"):
        origins = [flag.removeprefix("from=") for flag in flags if flag.startswith("from=")]
        stage.needs += origins
        stage.copies += [] if origins else words[:-1]
    for mount in (flag.removeprefix("mount=") for flag in flags if flag.startswith("mount=")):
        options = dict(option.partition("=")[::2] for option in mount.split(","))
        if "from" in options:
            stage.needs.append(options["from"])
        elif options.get("type", "bind") == "bind":
            stage.copies.append(options.get("source", options.get("src", ".")))


def _words(text: str) -> list[str]:
    try:
        return list(map(str, json.loads(text))) if text.startswith("[") else shlex.split(text)
    except ValueError:
        return text.split()
