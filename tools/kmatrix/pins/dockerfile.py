"""Find what a Dockerfile fetches, following ARG and ENV through its stages into each RUN."""

import posixpath
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import partial

from kmatrix.matrix.dockerfile_syntax import continuation, instructions
from kmatrix.pins import words
from kmatrix.pins.clones import Clones, resolve_path
from kmatrix.pins.includes import Include, NamedPath
from kmatrix.pins.known import gpus_in
from kmatrix.pins.shell import Shell
from kmatrix.pins.text import EMPTY, LocatedText
from kmatrix.pins.uses import PinUse, uses_in_requirement
from kmatrix.pins.variables import Values, Variables, distinct

_RUN_FLAGS = re.compile(r"(\s*--[a-z]+(=\S*)?)*\s*")
_HEREDOC = re.compile(r"<<-?([\"']?)[A-Za-z_]\w*\1")
_GIT_CONTEXT = re.compile(r"(?P<url>.+\.git)(?:#(?P<ref>[^:]+).*)?")  # URL.git#REF:FOLDER


@dataclass
class _StageState:
    """What one stage of a Dockerfile has set up so far."""

    variables: Variables = field(default_factory=Variables)
    folder: str = "/"
    clones: Clones = field(default_factory=Clones)


def read(file: LocatedText, include: Include) -> tuple[list[PinUse], Variables]:
    """Return a Dockerfile's uses, and every value that each variable has in any stage."""
    preamble = _StageState()  # what stands before the first FROM
    stage = preamble
    stages: dict[str, _StageState] = {}
    uses: list[PinUse] = []
    all_variables = Variables()
    copies: dict[str, str] = {}  # where each file that was copied so far is in the context
    for keyword, arguments in _instructions(file):
        if keyword == "FROM":
            stage = _add_stage(arguments, preamble, stages)
        elif keyword in ("ARG", "ENV"):
            for name in _define(keyword, arguments, stage.variables, preamble.variables):
                _add_values(all_variables, name, stage.variables.get(name))
        elif keyword == "WORKDIR":
            path = words.expand(arguments, stage.variables)[0]
            stage.folder = resolve_path(stage.folder, path.value.strip())
        elif keyword in ("ADD", "COPY"):
            copies.update(_copies(arguments, stage))
            if keyword == "ADD":
                uses += _uses_in_add(arguments, stage.variables)
        elif keyword == "RUN":
            # Clones outlast a RUN, but the variables that it sets do not.
            variables = Variables(stage.variables.values, stage.variables.stage_gpus)
            include_here = partial(_include_copied, include, copies)
            shell = Shell(include_here, variables, stage.folder, stage.clones)
            shell.run(_shell_code(arguments))
            uses += shell.downloads
    return uses + preamble.clones.uses(), all_variables


def shell_codes(file: LocatedText) -> Iterator[LocatedText]:
    """Yield the shell code of each RUN."""
    for keyword, arguments in _instructions(file):
        if keyword == "RUN":
            yield _shell_code(arguments)


def _instructions(file: LocatedText) -> Iterator[tuple[str, LocatedText]]:
    """Yield each instruction's keyword, and its arguments on one line followed by its heredocs."""
    line_break = continuation(file.value)
    for instruction in instructions(file.value):
        arguments = file.cut(*instruction.arguments_span).blanked(line_break)
        yield instruction.keyword, arguments + file.cut(*instruction.heredocs_span)


def _add_stage(
    arguments: LocatedText, preamble: _StageState, stages: dict[str, _StageState]
) -> _StageState:
    """Add the stage that `FROM IMAGE [AS NAME]` starts to `stages`, and return it."""
    operands = [word for word in words.split(arguments) if not word.value.startswith("--")]
    image = operands[0] if operands else EMPTY
    name = operands[-1].value.lower() if len(operands) > 1 else str(len(stages))
    gpus = gpus_in(name)
    parents = _possible_parents(image, preamble.variables, stages, is_for_gpu=bool(gpus))
    if len(parents) == 1 and not gpus:
        gpus = parents[0].variables.stage_gpus

    variables = Variables(stage_gpus=gpus)
    for parent in parents:
        for variable, values in parent.variables.values.items():
            _add_values(variables, variable, values)
    first = parents[0] if parents else preamble
    stages[name] = _StageState(variables, first.folder, first.clones.for_child_stage())
    return stages[name]


def _possible_parents(
    image: LocatedText, variables: Variables, stages: dict[str, _StageState], *, is_for_gpu: bool
) -> list[_StageState]:
    """Return the earlier stages that a FROM's image may name, the default one first.

    A build argument can be overridden, so `FROM base-${GPU}` may be any stage called `base-*`. A
    stage that is itself named after a GPU is taken to get only its default parent.
    """
    defaults = words.expand(image, variables)
    names = [value.value.lower() for value in defaults if value.value.lower() in stages]
    literal_parts = re.split(r"\$\{[^}]*\}|\$\w+", image.value.lower())
    has_variable = len(literal_parts) > 1
    may_be_a_stage = names or not defaults[0].is_known
    if has_variable and may_be_a_stage and not is_for_gpu:
        pattern = ".*".join(map(re.escape, literal_parts))
        names += [name for name in stages if re.fullmatch(pattern, name)]
    return [stages[name] for name in dict.fromkeys(names)]


def _add_values(variables: Variables, name: str, values: Values) -> None:
    """Add to the values that a variable may have, without repeating one."""
    variables.values[name] = distinct((*variables.values.get(name, ()), *values))


def _define(
    keyword: str, arguments: LocatedText, variables: Variables, global_args: Variables
) -> Iterator[str]:
    """Set the variables of an ARG or an ENV one by one, and yield the name of each."""
    definitions = list(words.split(arguments))
    is_legacy_form = keyword == "ENV" and len(definitions) > 1 and "=" not in definitions[0].value
    if is_legacy_form:  # ENV NAME VALUE
        definitions = [definitions[0] + LocatedText.of("=") + definitions[1]]
    for definition in definitions:
        name, equals, _ = definition.value.partition("=")
        if equals:
            variables.set(name, words.expand(definition.cut(len(name) + 1), variables))
        elif name in global_args.values:  # a bare `ARG NAME` brings a global one into the stage
            variables.values[name] = global_args.values[name]
        yield name


def _copies(arguments: LocatedText, stage: _StageState) -> Iterator[tuple[str, str]]:
    """Yield each path in the image that a COPY or an ADD may write, with its source."""
    for expanded in words.expand_command(_shell_code(arguments), stage.variables):
        paths = [word.value for word in expanded]
        for source in paths[:-1]:
            target = resolve_path(stage.folder, paths[-1])
            yield target, source  # whether the target is a file or a folder is not known
            yield posixpath.join(target, posixpath.basename(source)), source


def _include_copied(
    include: Include, copies: Mapping[str, str], reference: NamedPath
) -> list[LocatedText]:
    """Return the files that a path in the image means, even if COPY gave it another name."""
    paths = [resolve_path(reference.folder, reference.path)]
    if "/" not in reference.path and reference.role == "program":
        paths = [f"{folder}/{reference.path}" for folder in ("/usr/local/bin", "/usr/bin", "/bin")]
    for path in paths:
        source = copies.get(path)
        if source and (files := include(replace(reference, path=f"./{source}", folder="/"))):
            return files
    return include(reference)


def _shell_code(arguments: LocatedText) -> LocatedText:
    """Return the shell code of a RUN, in whichever of its three forms."""
    flags = _RUN_FLAGS.match(arguments.value)
    code = arguments.cut(flags.end() if flags else 0)
    if re.match(r'\[\s*"', code.value):  # without its brackets and commas, JSON reads as a command
        return code.blanked(r'^\[|\]\s*$|(?<="),')
    if _HEREDOC.match(code.value):
        return code.cut(code.value.find("\n") + 1)
    return code


def _uses_in_add(arguments: LocatedText, variables: Variables) -> Iterator[PinUse]:
    """Yield the uses of an ADD whose sources are archives, wheels or git repositories."""
    for expanded in words.expand_command(arguments, variables):
        for source in expanded[:-1]:
            yield from uses_in_requirement(source, variables.stage_gpus)
            match = _GIT_CONTEXT.fullmatch(source.value)
            if match:
                url = source.group(match, "url")
                ref = source.group(match, "ref") if match["ref"] else EMPTY
                yield PinUse("git", url, ref, arguments.span, variables.stage_gpus)
