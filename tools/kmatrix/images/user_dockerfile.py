"""Find the images and files that a stage of the user's own Dockerfile depends on."""

import json
import re
import shlex
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

from kmatrix.errors import InputError, suggest
from kmatrix.files import read_limited
from kmatrix.images import origin
from kmatrix.images.build_arguments import expand
from kmatrix.images.user_context import IgnoreFile, UserContext
from kmatrix.matrix.dockerfile_syntax import Instruction, instructions
from kmatrix.matrix.schema import Base
from kmatrix.sources.local_sources import is_written_by_kmatrix
from kmatrix.store import Store, digest

MAX_BYTES = 4 * 1024**2


@dataclass(eq=False)
class _UserStage:
    """One stage of the Dockerfile, and what it reads."""

    name: str  # in lower case; empty if it has none
    needs: list[str]  # other stages, or images
    lines: list[str] = field(default_factory=list)
    copies: list[str] = field(default_factory=list)  # patterns of files in the context


@dataclass(frozen=True)
class UserDockerfile:
    """The stage that a base's `dockerfile` names, with the files that it copies."""

    content: bytes
    context: UserContext
    images: tuple[str, ...]  # those that its build pulls
    triggers: Mapping[str, list[str]]  # their ONBUILD instructions, as far as they are known
    key: str

    @classmethod
    def read(cls, base: Base, start: Path, where: str, store: Store) -> "UserDockerfile":
        """Read a base's Dockerfile, whose paths are relative to `start`. Errors name `where`.

        The key covers only the stages that the target needs and the files that those copy, so an
        edit to anything else rebuilds nothing.
        """
        spec = base.dockerfile
        assert spec
        path = start / spec.path
        context = start / spec.context if spec.context else path.parent
        content = _read(path, where)
        text = content.decode("utf-8-sig", errors="replace").replace("\r\n", "\n")
        if not context.is_dir():
            raise InputError(f"{where}: the context {context} is not a folder")

        header, stages = _parse(text, spec.args, base.cpu)
        by_name = _by_name_and_number(stages)
        target = (spec.target or str(len(stages) - 1)).lower()
        if target not in by_name:
            hint = suggest(target, (stage.name for stage in stages if stage.name))
            raise InputError(f"{where}: {path} has no stage {spec.target or ''!r}", hint=hint)
        needed, images = _dependencies(by_name[target], by_name)
        used = [stage for stage in stages if stage in needed]

        patterns = [pattern for stage in used for pattern in stage.copies]
        triggers = {name: origin.noted_triggers(store, name) for name in sorted(images)}
        for lines_of_image in filter(None, triggers.values()):
            patterns += _copied_by(lines_of_image)
        is_ours = partial(is_written_by_kmatrix, matrix_folder=start, store=store)
        ignored = _ignore_file(path, context, where)
        copied = UserContext.take(context.resolve(), patterns, ignored, skip=is_ours)
        lines = [header, *(stage.lines for stage in used)]
        key = digest([lines, spec.args, copied.key, base.cpu, base.epoch])
        return cls(content, copied, tuple(sorted(images - {"scratch"})), triggers, key[:12])


def _by_name_and_number(stages: list[_UserStage]) -> dict[str, _UserStage]:
    """Index the stages by both of the ways that `--from` can refer to one."""
    return {
        key: stage
        for number, stage in enumerate(stages)
        for key in (str(number), stage.name)
        if key
    }


def _dependencies(
    target: _UserStage, by_name: Mapping[str, _UserStage]
) -> tuple[list[_UserStage], set[str]]:
    """Return the stages that building `target` runs, itself included, and the images they use."""
    needed, images = [target], set()
    for stage in needed:  # grows while it is walked
        for name in stage.needs:
            other = by_name.get(name.lower())
            if other is None or other is stage:  # `FROM debian AS debian` means the image
                images.add(name)
            elif other not in needed:
                needed.append(other)
    return needed, images


def _read(path: Path, where: str) -> bytes:
    try:
        return read_limited(path, MAX_BYTES)
    except OSError as error:
        raise InputError(f"{where}: cannot read {path}: {error.strerror}") from error


def _ignore_file(dockerfile: Path, context: Path, where: str) -> IgnoreFile:
    """Return the rules that Docker would apply. A Dockerfile's own replace the context's."""
    for path in (
        dockerfile.with_name(f"{dockerfile.name}.dockerignore"),
        context / ".dockerignore",
    ):
        if path.is_file():
            return IgnoreFile(_read(path, where).decode("utf-8-sig", errors="replace"))
    return IgnoreFile("")


def _parse(text: str, given: Mapping[str, str], cpu: str) -> tuple[list[str], list[_UserStage]]:
    """Return the lines before the first FROM, and the stages. `given` holds build arguments."""
    header: list[str] = []
    stages: list[_UserStage] = []
    # BuildKit declares these itself, as in `FROM base-${TARGETARCH}`.
    platform = {"PLATFORM": f"linux/{cpu}", "OS": "linux", "ARCH": cpu}
    values = {side + key: each for side in ("TARGET", "BUILD") for key, each in platform.items()}

    for instruction in instructions(text):
        words = _words(instruction)
        if instruction.keyword == "FROM" and words:
            name = words[2].lower() if len(words) > 2 else ""  # IMAGE AS NAME
            stages.append(_UserStage(name, needs=[expand(words[0], values)]))
        elif instruction.keyword == "ARG" and not stages:
            for word in words:
                name, equals, default = word.partition("=")
                values[name] = given.get(name, expand(default if equals else f"${name}", values))
        elif stages:
            _add_inputs(stages[-1], instruction, words)
        lines = stages[-1].lines if stages else header
        lines.append(instruction.line + instruction.heredocs)
    return header, stages


def _add_inputs(stage: _UserStage, instruction: Instruction, words: list[str]) -> None:
    """Note the stages, images and files that an instruction copies or mounts."""
    if instruction.keyword == "ONBUILD":  # it runs in the stages that start from this one
        for later in instructions(instruction.arguments):
            _add_inputs(stage, later, _words(later))
        return
    if instruction.keyword in ("COPY", "ADD"):
        if origins := _flag_values(instruction, "from"):
            stage.needs += origins
        else:
            stage.copies += words[:-1]
    for mount in _flag_values(instruction, "mount"):
        pairs = (option.partition("=") for option in mount.split(","))
        options = {name: value for name, _, value in pairs}
        if "from" in options:
            stage.needs.append(options["from"])
        elif options.get("type", "bind") == "bind":
            stage.copies.append(options.get("source", options.get("src", ".")))


def _copied_by(triggers: list[str]) -> list[str]:
    """Return the patterns of the files that an image's ONBUILD instructions take from a context."""
    stage = _UserStage("", needs=[])
    for instruction in instructions("\n".join(triggers)):
        _add_inputs(stage, instruction, _words(instruction))
    return stage.copies


def _flag_values(instruction: Instruction, flag: str) -> list[str]:
    return re.findall(rf"(?:^|\s)--{flag}=(\S*)", instruction.arguments)


def _words(instruction: Instruction) -> list[str]:
    """Return the arguments after the flags, whether they are written as JSON or as for a shell."""
    text = re.sub(r"^(\s*--\S+)*\s*", "", instruction.arguments.replace("\t", " "))
    try:
        return list(map(str, json.loads(text))) if text.startswith("[") else shlex.split(text)
    except ValueError:  # such as `RUN [ -f x ]`, or an unpaired quote
        return text.split()
