"""Walks a shell script along all of its branches, running nothing, to see what it fetches."""

import posixpath
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import lru_cache
from itertools import pairwise

import tree_sitter_bash
from tree_sitter import Language, Node, Parser

from kmatrix.pins import words
from kmatrix.pins.clones import Clones, within
from kmatrix.pins.text import EMPTY, Arm, LocatedText, Variables
from kmatrix.pins.uses import PinUse, in_requirement

_DEEPEST_CALL = 6
_SHELLS = ("sh", "bash", "zsh", "dash")
_IDLE = ("echo", "printf", "grep", "sed", "jq", "cp", "mv", "chmod", "cat", "rm", "test")
_FETCHERS = re.compile(r"pip[0-9.]*|uv|curl|wget")


@lru_cache(maxsize=1024)
def _parse(source: str) -> Node:
    ascii_only = re.sub(r"[^\x01-\x7f]", "_", source).encode()
    return Parser(Language(tree_sitter_bash.language())).parse(ascii_only).root_node


@dataclass
class Shell:
    find_script: Callable[
        [str], LocatedText | None
    ]  # one of the same tree, by its path in a command
    variables: Variables = field(default_factory=Variables)
    folder: str = "/"
    clones: Clones = field(default_factory=Clones)
    fetched: list[PinUse] = field(default_factory=list)
    arguments: Sequence[LocatedText] = ()
    depth: int = 0
    _functions: dict[str, tuple[LocatedText, Node]] = field(default_factory=dict)
    _called: set[tuple[str, ...]] = field(default_factory=set)
    _pushed: list[str] = field(default_factory=list)
    _previous: str = "/"
    _optional: bool = False

    def uses(self) -> list[PinUse]:
        return self.fetched + self.clones.uses()

    def run_file(self, script: LocatedText) -> None:
        """Functions that it never calls are for those who source it."""
        self.run(script)
        for name in list(self._functions):
            if not any(call[0] == name for call in self._called):
                self._call(name, [])

    def run(self, script: LocatedText) -> None:
        script = script.blanked(r"\\\r\n|\r")
        self._visit(script, _parse(script.value))

    def _visit(self, script: LocatedText, node: Node) -> None:
        match node.type:
            case "command":
                self._command(script, node)
            case "variable_assignment":
                self._assign(script, node)
            case "list":
                self._list(script, node)
            case "if_statement":
                self._if(script, node)
            case "case_statement":
                self._case(script, node)
            case "function_definition":
                name = _text(script, node.child_by_field_name("name")).value
                self._functions[name] = script, node.named_children[-1]
            case "heredoc_body" if node.parent and (statement := node.parent.parent):
                command = _text(script, statement.child_by_field_name("body")).value
                if re.search(rf"\b({'|'.join(_SHELLS)})( +-\w*)* *$", command):
                    self._inner(_text(script, node))
            case "comment" | "test_command":
                pass
            case _:
                folder = self.folder
                self._each(script, node.named_children)
                self.folder = folder if node.type == "subshell" else self.folder

    def _each(self, script: LocatedText, nodes: Sequence[Node]) -> None:
        for node in nodes:
            self._visit(script, node)

    def _list(self, script: LocatedText, node: Node) -> None:
        links: list[tuple[str, Node]] = []
        while node.type == "list" and node.child_count >= 3:
            links.insert(0, (node.children[1].type, node.children[-1]))
            node = node.children[0]
        links.insert(0, ("", node))
        outer = self._optional
        for number, (operator, each) in enumerate(links):
            after = links[number + 1 : number + 2]
            self._optional = outer or operator == "||" or any(op == "||" for op, _ in after)
            if number and links[number - 1][1].type == "test_command":
                test = _text(script, links[number - 1][1])
                with self._on(Arm.under(test, 0, test.value if operator == "&&" else "")):
                    self._visit(script, each)
            elif each.type != "list":
                self._visit(script, each)
        self._optional = outer

    @contextmanager
    def _on(self, arm: Arm) -> Iterator[None]:
        outer = self.variables.arms
        self.variables.arms = (*outer, arm)
        yield
        self.variables.arms = outer

    def _if(self, script: LocatedText, node: Node) -> None:
        clauses = [each for each in node.children if each.type in ("elif_clause", "else_clause")]
        for number, clause in enumerate([node, *clauses]):
            parts = [each for each in clause.children if each not in clauses]
            then = next((n for n, each in enumerate(parts) if each.type == "then"), 0)
            condition = "".join(_text(script, each).value for each in parts[:then])
            with self._on(Arm.under(_text(script, node), number, condition)):
                self._each(script, [each for each in parts if each.is_named])

    def _case(self, script: LocatedText, node: Node) -> None:
        """An arm that names one of the script's arguments is the parser of that option."""
        given = [argument.value for argument in self.arguments]
        parses_options = "1" in _text(script, node.child_by_field_name("value")).value
        items = [each for each in node.named_children if each.type == "case_item"]
        for number, item in enumerate(items):
            patterns = _text(script, item).value.partition(")")[0]
            option = next((p for p in re.findall(r"-[\w-]+", patterns) if p in given), None)
            rest = self.arguments[given.index(option) :] if option else ()
            arm = Arm.under(_text(script, node), number, patterns)
            if parses_options and option:  # it is sure to be taken
                with self._given(rest):
                    self._each(script, item.named_children)
            else:
                with self._on(arm), self._given(() if parses_options else self.arguments):
                    self._each(script, item.named_children)

    @contextmanager
    def _given(self, arguments: Sequence[LocatedText]) -> Iterator[None]:
        outer = self.arguments
        self._bind(arguments)
        yield
        self._bind(outer)

    def _bind(self, arguments: Sequence[LocatedText]) -> None:
        self.arguments = arguments
        for number in range(1, 10):
            self.variables.values[str(number)] = arguments[number - 1 : number]
        self.variables.values["@"] = [
            sum((each + LocatedText.of(" ") for each in arguments), EMPTY)
        ]

    def _assign(self, script: LocatedText, node: Node) -> None:
        whole = _text(script, node)
        if match := re.fullmatch(r"(\w+)=(?:\((?P<list>.*)\)|(?P<one>.*))", whole.value, re.DOTALL):
            value = whole.group(match, match.lastgroup or 0)
            value = value.blanked(r"(?m)(?<!\S)#.*") if match["list"] else value
            self.variables.set(match[1], words.expand(value, self.variables))

    def _command(self, script: LocatedText, node: Node) -> None:
        if not (name := node.child_by_field_name("name")):
            return
        text = script.cut(name.start_byte, node.end_byte)
        if _text(script, name).value in _IDLE:
            return
        before = dict(self.variables.values)
        prefixed = [each for each in node.children if each.type == "variable_assignment"]
        self._each(script, prefixed)
        for arguments in list(words.commands(text, self.variables)):
            if self._simple(arguments, text):
                break
        if prefixed:
            self.variables.values = before

    def _simple(self, arguments: list[LocatedText], text: LocatedText) -> bool:
        """True if the command changed the folder, which its other readings must not do again."""
        values = [argument.value for argument in arguments]
        if not values:
            return False
        if values[0] in ("cd", "pushd", "popd"):
            self._move(values[0], [value for value in values[1:] if not re.match(r"-.", value)])
            return True
        for flag, pair in pairwise(arguments):
            if flag.value == "--build-arg" and (match := re.fullmatch(r"(\w+)=(.*)", pair.value)):
                self.variables.set(match[1], [pair.group(match, 2)])
        for index, value in enumerate(values):  # sudo, env, timeout or retry may come first
            name, rest = posixpath.basename(value), arguments[index + 1 :]
            if name == "git":
                here = PinUse(
                    "git", EMPTY, EMPTY, text.span, self.variables.scope, "", self._optional
                )
                self.clones.run(rest, self.folder, here)
            elif value in self._functions and not (rest and rest[0].value == "git"):
                self._call(value, rest)
            elif name in _SHELLS and rest[1:] and re.fullmatch(r"-\w*c", rest[0].value):
                self._inner(rest[1])
            elif script := self.find_script(value):
                self._script(script, rest, sourced=values[0] in (".", "source"))
            elif not (_FETCHERS.fullmatch(name) or value == "install") or "uninstall" in values:
                continue
            if name != "git":
                for argument in rest:
                    self.fetched += in_requirement(argument, self.variables.scope)
            break
        return False

    def _move(self, how: str, targets: list[str]) -> None:
        previous, self._previous = self._previous, self.folder
        if how == "popd":
            self.folder = self._pushed.pop() if self._pushed else self.folder
        elif targets == ["-"]:
            self.folder = previous
        elif targets:
            self._pushed += [self.folder] if how == "pushd" else []
            self.folder = within(self.folder, targets[0])

    def _is_new(self, name: str, arguments: Sequence[LocatedText]) -> bool:
        call = (name, *(f"{each.span}{each.value}" for each in arguments))
        is_new = call not in self._called and self.depth < _DEEPEST_CALL
        self._called.add(call)
        return is_new

    def _call(self, name: str, arguments: list[LocatedText]) -> None:
        if self._is_new(name, arguments):
            self.depth += 1
            with self._given(arguments):
                self._visit(*self._functions[name])
            self.depth -= 1

    def _inner(self, script: LocatedText) -> None:
        if self._is_new("", [script]):
            folder = self.folder
            self.depth += 1
            self.run(script)
            self.depth, self.folder = self.depth - 1, folder

    def _script(self, script: LocatedText, arguments: list[LocatedText], *, sourced: bool) -> None:
        if not self._is_new(str(script.span), arguments):
            return
        outer = dict(self.variables.values), self.folder
        self.depth += 1
        with self._given(arguments):
            self.run(script)
        self.depth -= 1
        if not sourced:
            self.variables.values, self.folder = outer


def _text(script: LocatedText, node: Node | None) -> LocatedText:
    return script.cut(node.start_byte, node.end_byte) if node else EMPTY
