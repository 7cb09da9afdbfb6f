"""Find what a shell script fetches, by walking all of its branches and running nothing."""

import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, field, replace
from itertools import pairwise

from tree_sitter import Node

from kmatrix.pins import commands, words
from kmatrix.pins.clones import Clones, resolve_path
from kmatrix.pins.discovery import SHELL_NAME
from kmatrix.pins.includes import Include, NamedPath, Role, may_be_file, origin_of
from kmatrix.pins.shell_syntax import parse, text_of
from kmatrix.pins.text import EMPTY, Arm, LocatedText
from kmatrix.pins.uses import PinUse, uses_in_requirement, uses_in_url_at_ref
from kmatrix.pins.variables import Variables

_MAX_CALL_DEPTH = 6
_SHELL = re.compile(SHELL_NAME)
_SHELL_READING_STDIN = re.compile(rf"\b{SHELL_NAME}( +-\w*)* *$")
# `cat FILE | sh` and `sh < FILE`
_SCRIPT_ON_STDIN = re.compile(
    rf"cat +(?P<piped>[^|<>]+)\|[^|]*(?<![\w.-]){SHELL_NAME}(?!\S)"
    rf"|.*(?<![\w.-]){SHELL_NAME}( +-\w*)* *< *(?P<redirected>[^\s<(]+)"
)
# These only handle text and files, so a URL or a command among their arguments fetches nothing.
_INERT_COMMANDS = ("echo", "printf", "grep", "sed", "jq", "cp", "mv", "chmod", "cat", "rm", "test")
_DOWNLOADERS = re.compile(r"pip[0-9.]*|uv|curl|wget")


@dataclass
class Shell:
    """The state of a shell as it walks a script, and the functions and scripts that it calls."""

    include: Include
    variables: Variables = field(default_factory=Variables)
    folder: str = "/"
    clones: Clones = field(default_factory=Clones)
    downloads: list[PinUse] = field(default_factory=list)  # the uses that are not git's
    _arguments: Sequence[LocatedText] = ()
    _depth: int = 0
    _functions: dict[str, tuple[LocatedText, Node]] = field(default_factory=dict)
    _calls: set[tuple[str, ...]] = field(default_factory=set)  # each a name and its arguments
    _pushed_folders: list[str] = field(default_factory=list)
    _previous_folder: str = "/"
    _has_fallback: bool = False  # whether the current command is on either side of a `||`

    def uses(self) -> list[PinUse]:
        """Return all that was fetched so far."""
        return self.downloads + self.clones.uses()

    def run_file(self, script: LocatedText) -> None:
        """Walk a script, and then the functions that it leaves for those who source it."""
        self.run(script)
        for name in list(self._functions):
            if not any(call[0] == name for call in self._calls):
                self._call_function(name, [])

    def run(self, script: LocatedText) -> None:
        """Walk some shell code."""
        self._visit(*parse(script))

    # Statements

    def _visit(self, script: LocatedText, node: Node) -> None:
        match node.type:
            case "command":
                self._visit_command(script, node)
            case "variable_assignment":
                self._visit_assignment(script, node)
            case "list":
                self._visit_list(script, node)
            case "if_statement":
                self._visit_if(script, node)
            case "case_statement":
                self._visit_case(script, node)
            case "for_statement":
                for item in node.children_by_field_name("value"):
                    self._note_urls_at_refs(words.expand(text_of(script, item), self.variables))
                self._visit_all(script, node.named_children)
            case "function_definition":
                name = text_of(script, node.child_by_field_name("name")).value
                self._functions[name] = script, node.named_children[-1]
            case "heredoc_body":
                self._visit_heredoc(script, node)
            case "pipeline" | "redirected_statement":
                self._visit_all(script, node.named_children)
                self._run_standard_input(text_of(script, node))
            case "subshell":
                folder = self.folder
                self._visit_all(script, node.named_children)
                self.folder = folder
            case "comment" | "test_command":
                pass
            case _:
                self._visit_all(script, node.named_children)

    def _visit_all(self, script: LocatedText, nodes: Sequence[Node]) -> None:
        for node in nodes:
            self._visit(script, node)

    def _visit_heredoc(self, script: LocatedText, node: Node) -> None:
        """Walk a here-document as code if it is the input of a shell."""
        statement = node.parent.parent if node.parent else None
        if not statement:
            self._visit_all(script, node.named_children)
            return
        command = text_of(script, statement.child_by_field_name("body"))
        if _SHELL_READING_STDIN.search(command.value):
            self._run_inline(text_of(script, node))

    def _run_standard_input(self, statement: LocatedText) -> None:
        """Walk the files that a statement gives to a shell as its input."""
        if match := _SCRIPT_ON_STDIN.match(statement.value):
            paths = statement.group(match, "piped" if match["piped"] else "redirected")
            for expanded in list(words.expand_command(paths, self.variables)):
                for script in self._files([path.value for path in expanded], "shell", statement):
                    self._call_script(script, [], sourced=False)

    def _visit_list(self, script: LocatedText, node: Node) -> None:
        """Walk commands joined by `&&` and `||`. One after `[ ... ]` is an arm of that test."""
        # The parser nests a list to the left. Flatten it, with the operator before each item.
        operators: list[str] = []
        items: list[Node] = []
        while node.type == "list" and node.child_count >= 3:
            operators.insert(0, node.children[1].type)
            items.insert(0, node.children[-1])
            node = node.children[0]
        operators.insert(0, "")
        items.insert(0, node)

        had_fallback = self._has_fallback
        for index, item in enumerate(items):
            self._has_fallback = had_fallback or "||" in operators[index : index + 2]
            if index > 0 and items[index - 1].type == "test_command":
                test = text_of(script, items[index - 1])
                condition = test.value if operators[index] == "&&" else ""
                with self._in_arm(Arm.of(test, 0, condition)):
                    self._visit(script, item)
            elif item.type != "list":  # what is still a list is a syntax error
                self._visit(script, item)
        self._has_fallback = had_fallback

    def _visit_if(self, script: LocatedText, node: Node) -> None:
        clauses = [child for child in node.children if child.type in ("elif_clause", "else_clause")]
        for number, clause in enumerate([node, *clauses]):
            parts = [child for child in clause.children if child not in clauses]
            then = next((index for index, part in enumerate(parts) if part.type == "then"), 0)
            condition = "".join(text_of(script, part).value for part in parts[:then])
            with self._in_arm(Arm.of(text_of(script, node), number, condition)):
                self._visit_all(script, [part for part in parts if part.is_named])

    def _visit_case(self, script: LocatedText, node: Node) -> None:
        """Walk each arm of a `case`.

        A `case $1` is taken to parse options. The arm for an option that was given is sure to run,
        with the arguments shifted up to that option. The other arms see no arguments.
        """
        given = [argument.value for argument in self._arguments]
        parses_options = "1" in text_of(script, node.child_by_field_name("value")).value
        items = [child for child in node.named_children if child.type == "case_item"]
        for number, item in enumerate(items):
            patterns = text_of(script, item).value.partition(")")[0]
            matched = [option for option in re.findall(r"-[\w-]+", patterns) if option in given]
            if parses_options and matched:
                with self._with_arguments(self._arguments[given.index(matched[0]) :]):
                    self._visit_all(script, item.named_children)
            else:
                arm = Arm.of(text_of(script, node), number, patterns)
                arguments = () if parses_options else self._arguments
                with self._in_arm(arm), self._with_arguments(arguments):
                    self._visit_all(script, item.named_children)

    def _visit_assignment(self, script: LocatedText, node: Node) -> None:
        """Set a variable. An array becomes one text, which is split into words where it is used."""
        assignment = text_of(script, node)
        pattern = r"(?P<name>\w+)=(?:\((?P<array>.*)\)|(?P<scalar>.*))"
        match = re.fullmatch(pattern, assignment.value, re.DOTALL)
        if not match:
            return
        if match["array"] is None:
            value = assignment.group(match, "scalar")
        else:
            value = assignment.group(match, "array").blanked(r"(?m)(?<!\S)#.*")
        self.variables.set(match["name"], words.expand(value, self.variables))

    # Simple commands

    def _visit_command(self, script: LocatedText, node: Node) -> None:
        """Follow a command once for each list of arguments that it may have."""
        name = node.child_by_field_name("name")
        if not name or text_of(script, name).value in _INERT_COMMANDS:
            return
        command = script.cut(name.start_byte, node.end_byte)
        # Assignments in front of a command last only for that command.
        saved = dict(self.variables.values)
        assignments = [child for child in node.children if child.type == "variable_assignment"]
        self._visit_all(script, assignments)
        for arguments in list(words.expand_command(command, self.variables)):
            if arguments and arguments[0].value in ("cd", "pushd", "popd"):
                self._change_folder([argument.value for argument in arguments])
                break  # only one current folder is tracked, so the first expansion decides
            self._note_build_arguments(arguments)
            self._note_urls_at_refs(arguments)
            self._run_command(arguments, command)
        if assignments:
            self.variables.values = saved

    def _note_build_arguments(self, arguments: list[LocatedText]) -> None:
        """Take each `--build-arg NAME=VALUE` as a variable, which a Dockerfile may be using."""
        for flag, pair in pairwise(arguments):
            if flag.value != "--build-arg":
                continue
            match = re.fullmatch(r"(?P<name>\w+)=(?P<value>.*)", pair.value)
            if match:
                self.variables.set(match["name"], [pair.group(match, "value")])

    def _note_urls_at_refs(self, arguments: Iterable[LocatedText]) -> None:
        """Take each URL@REF as a fetch by any program. Whether pip gets a `git+` one is known."""
        for argument in arguments:
            if "@" in argument.value and "git+" not in argument.value:
                self.downloads += (
                    replace(use, gpus=self.variables.gpus, arms=self.variables.arms)
                    for use in uses_in_url_at_ref(argument)
                )

    def _run_command(self, arguments: list[LocatedText], command: LocatedText) -> None:
        """Follow the first argument that is a program we know.

        It need not be the first of all, since a wrapper such as sudo, env or retry may precede it.
        """
        values = [argument.value for argument in arguments]
        self._files(commands.dockerfiles_in(values), "dockerfile", command)
        for index, value in enumerate(values):
            program, rest = value.rpartition("/")[2], arguments[index + 1 :]
            if program == "git":
                self._run_git(rest, command)
                return
            wraps_git = bool(rest) and rest[0].value == "git"
            is_downloader = _DOWNLOADERS.fullmatch(program) or value == "install"
            is_shell = _SHELL.fullmatch(program)
            role = commands.role_after(values[:index])
            if value in self._functions and not wraps_git:
                self._call_function(value, rest)
            elif is_shell and len(rest) > 1 and re.fullmatch(r"-\w*c", rest[0].value):
                self._run_inline(rest[1])
            elif scripts := self._files([value], role, command):
                self._call_one_of(scripts, rest, command, sourced=role == "sourced")
                self._download(rest, command)
                continue  # the script may be a wrapper too
            elif not is_downloader or "uninstall" in values:
                continue
            self._download(rest, command)
            return

    def _download(self, arguments: list[LocatedText], command: LocatedText) -> None:
        """Take these as pip's arguments. A function or a script may well pass its own on to pip."""
        for argument in arguments:
            uses = uses_in_requirement(argument, self.variables.gpus)
            self.downloads += (replace(use, arms=self.variables.arms) for use in uses)
        paths = list(commands.requirements_in([argument.value for argument in arguments]))
        for name in commands.REQUIREMENTS_VARIABLES:
            for value in self.variables.values.get(name, ()):
                paths += value.value.split()
        self._files(paths, "requirements", command)

    def _files(self, paths: Iterable[str], role: Role, command: LocatedText) -> list[LocatedText]:
        """Return the tree's files that a command uses. Each is also read as a build file."""
        references = (
            NamedPath(path, role, origin_of(command), self.folder)
            for path in paths
            if may_be_file(path, role)
        )
        return [text for reference in references for text in self.include(reference)]

    def _run_git(self, arguments: list[LocatedText], command: LocatedText) -> None:
        template = PinUse(
            kind="git",
            target=EMPTY,
            ref=EMPTY,
            command=command.span,
            gpus=self.variables.gpus,
            has_fallback=self._has_fallback,
            arms=self.variables.arms,
        )
        self.clones.run(arguments, self.folder, template)

    def _change_folder(self, arguments: list[str]) -> None:
        """Follow `cd`, `pushd` or `popd`."""
        program = arguments[0]
        operands = [argument for argument in arguments[1:] if not re.match(r"-.", argument)]
        previous, self._previous_folder = self._previous_folder, self.folder
        if program == "popd":
            if self._pushed_folders:
                self.folder = self._pushed_folders.pop()
        elif operands == ["-"]:
            self.folder = previous
        elif operands:
            if program == "pushd":
                self._pushed_folders.append(self.folder)
            self.folder = resolve_path(self.folder, operands[0])

    # Calls

    def _should_enter(self, name: str, arguments: Sequence[LocatedText]) -> bool:
        """Record a call, and return whether it is new and not too deep. This ends any recursion."""
        call = (name, *(f"{argument.span}{argument.value}" for argument in arguments))
        is_new = call not in self._calls
        self._calls.add(call)
        return is_new and self._depth < _MAX_CALL_DEPTH

    def _call_function(self, name: str, arguments: list[LocatedText]) -> None:
        if self._should_enter(name, arguments):
            script, body = self._functions[name]
            with self._deeper(), self._with_arguments(arguments):
                self._visit(script, body)

    def _run_inline(self, code: LocatedText) -> None:
        """Walk the code that `sh -c` or a here-document gives to a new shell."""
        if self._should_enter("", [code]):
            folder = self.folder
            with self._deeper():
                self.run(code)
            self.folder = folder

    def _call_one_of(
        self,
        scripts: list[LocatedText],
        arguments: list[LocatedText],
        command: LocatedText,
        *,
        sourced: bool,
    ) -> None:
        """Walk each script that a command may mean, so that none hides what another has set."""
        for number, script in enumerate(scripts):
            is_a_choice = sourced and len(scripts) > 1
            with self._in_arm(Arm.of(command, number, "")) if is_a_choice else nullcontext():
                self._call_script(script, arguments, sourced=sourced)

    def _call_script(
        self, script: LocatedText, arguments: list[LocatedText], *, sourced: bool
    ) -> None:
        """Walk another script. Only one that is sourced changes our variables and our folder."""
        if not self._should_enter(str(script.span), arguments):
            return
        values, folder = dict(self.variables.values), self.folder
        with self._deeper(), self._with_arguments(arguments):
            self.run(script)
        if not sourced:
            self.variables.values, self.folder = values, folder

    @contextmanager
    def _deeper(self) -> Iterator[None]:
        self._depth += 1
        yield
        self._depth -= 1

    @contextmanager
    def _in_arm(self, arm: Arm) -> Iterator[None]:
        outer = self.variables.arms
        self.variables.arms = (*outer, arm)
        yield
        self.variables.arms = outer

    @contextmanager
    def _with_arguments(self, arguments: Sequence[LocatedText]) -> Iterator[None]:
        outer = self._arguments
        self._set_arguments(arguments)
        yield
        self._set_arguments(outer)

    def _set_arguments(self, arguments: Sequence[LocatedText]) -> None:
        """Set $1 to $9, and $@."""
        self._arguments = arguments
        values = self.variables.values
        for number in range(1, 10):
            values[str(number)] = arguments[number - 1 : number]
        space = LocatedText.of(" ")
        values["@"] = [sum((argument + space for argument in arguments), EMPTY)]
