"""A Dockerfile, stage by stage: ARG and ENV are followed into each RUN."""

import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field

from kmatrix.matrix.dockerfile_syntax import CONTINUATION, instructions
from kmatrix.pins import words
from kmatrix.pins.clones import Clones, within
from kmatrix.pins.known import gpus
from kmatrix.pins.shell import Shell
from kmatrix.pins.text import EMPTY, LocatedText, Variables, distinct
from kmatrix.pins.uses import PinUse, in_requirement

_HEREDOC = re.compile(r"(?<!<)<<-?([\"']?)([A-Za-z_]\w*)\1")


@dataclass
class _Stage:
    variables: Variables = field(default_factory=Variables)
    folder: str = "/"
    clones: Clones = field(default_factory=Clones)


def _instructions(file: LocatedText) -> Iterator[tuple[str, LocatedText]]:
    """Each on one line, with its heredocs after it."""
    for each in instructions(file.value):
        arguments = file.cut(*each.arguments_span).blanked(CONTINUATION)
        yield each.keyword, arguments + file.cut(*each.heredocs_span)


def read(
    file: LocatedText, find_script: Callable[[str], LocatedText | None]
) -> tuple[list[PinUse], Variables]:
    """What it fetches, and every value of every variable."""
    outer = stage = _Stage()
    stages: dict[str, _Stage] = {}
    uses: list[PinUse] = []
    seen = Variables()
    for name, rest in _instructions(file):
        if name == "FROM":
            stage = _start(rest, outer, stages)
        elif name in ("ARG", "ENV"):
            for variable in _define(name, rest, stage.variables, outer.variables):
                values = (*seen.values.get(variable, ()), *stage.variables.get(variable))
                seen.values[variable] = distinct(values)
        elif name == "WORKDIR":
            path = words.expand(rest, stage.variables)[0].value.strip()
            stage.folder = within(stage.folder, path)
        elif name == "ADD":
            uses += _added(rest, stage.variables)
        elif name == "RUN":
            variables = Variables(stage.variables.values)
            variables.gpus = stage.variables.gpus
            shell = Shell(find_script, variables, stage.folder, stage.clones)
            shell.run(_script(rest))
            uses += shell.fetched
    return uses + outer.clones.uses(), seen


def _start(line: LocatedText, outer: _Stage, stages: dict[str, _Stage]) -> _Stage:
    """A parent that a build argument selects may be any of the stages like it."""
    image, *more = [w for w in words.split(line) if not w.value.startswith("--")] or [EMPTY]
    name = more[-1].value.lower() if more else str(len(stages))
    images = words.expand(image, outer.variables)
    named = [each for value in images if (each := value.value.lower()) in stages]
    fixed = re.split(r"\$\{[^}]*\}|\$\w+", image.value.lower())
    if len(fixed) > 1 and (named or not images[0].is_known) and not gpus(name):
        named += [each for each in stages if re.fullmatch(".*".join(map(re.escape, fixed)), each)]
    parents = [stages[each] for each in dict.fromkeys(named)]
    first = parents[0] if parents else outer
    stage = stages[name] = _Stage(Variables(), first.folder, first.clones.child())
    for parent in parents:
        for variable, values in parent.variables.values.items():
            earlier = stage.variables.values.get(variable, ())
            stage.variables.values[variable] = distinct((*earlier, *values))
    inherits = len(parents) == 1 and not gpus(name)
    stage.variables.gpus = parents[0].variables.gpus if inherits else gpus(name)
    return stage


def _define(
    instruction: str, line: LocatedText, variables: Variables, outer: Variables
) -> Iterator[str]:
    pairs = list(words.split(line))
    if instruction == "ENV" and pairs[1:] and "=" not in pairs[0].value:
        pairs = [pairs[0] + LocatedText.of("=") + pairs[1]]
    for pair in pairs:
        name, equals, _ = pair.value.partition("=")
        if equals:
            variables.set(name, words.expand(pair.cut(len(name) + 1), variables))
        elif name in outer.values:
            variables.values[name] = outer.values[name]
        yield name


def _script(run: LocatedText) -> LocatedText:
    flags = re.match(r"(\s*--[a-z]+(=\S*)?)*\s*", run.value)
    run = run.cut(flags.end() if flags else 0)
    if re.match(r'\[\s*"', run.value):  # the exec form
        return run.blanked(r'^\[|\]\s*$|(?<="),')
    if _HEREDOC.match(run.value):
        return run.cut(run.value.find("\n") + 1)
    return run


def _added(line: LocatedText, variables: Variables) -> Iterator[PinUse]:
    for arguments in words.commands(line, variables):
        for argument in arguments[:-1]:
            yield from in_requirement(argument, variables.gpus)
            if match := re.fullmatch(r"(.+\.git)(?:#([^:]+).*)?", argument.value):
                ref = argument.group(match, 2) if match[2] else EMPTY
                yield PinUse("git", argument.group(match, 1), ref, line.span, variables.gpus)
