"""Set one key of a YAML file, and keep every other byte: comments, quotes, layout and encoding."""

import copy
import json
import re
from pathlib import Path
from typing import Any, NamedTuple

import yaml

from kmatrix.matrix.document import MERGE, Document, Entries, Place

_PLAIN = re.compile(r"\w([\w./+=@:-]*[\w./+=-])?", re.ASCII)  # needs no quotes, even inside {}
_NUMBER = re.compile(r"[\d._]+(e\d+)?|0o\d+")  # YAML 1.2 reads these as numbers, unlike PyYAML
_BREAKS = "\r\n\x85\u2028\u2029"  # each of these ends a line in YAML 1.1
_LINE_END = re.compile(f"\r\n|[{_BREAKS}]")


class _Splice(NamedTuple):
    """New text for a range of a file's characters."""

    start: int
    end: int
    text: str


def set_key(
    content: bytes, path: Path, place: Place, key: str, value: str, *, instead_of: str = ""
) -> bytes:
    """Return a file's content with `key` set to `value` in the mapping at `place`.

    `instead_of` names a key that the new one replaces. Raise InputError if an anchor would carry
    the edit to another part of the file.
    """
    before = Document.parse(content, path)
    # None of PyYAML's encodings strips a byte order mark, so one that is there is written back.
    encoding = str(yaml.reader.Reader(content).encoding)
    text = content.decode(encoding)
    mapping = _value_at(before.value, place)
    dropped = instead_of if instead_of != key and mapping.get(instead_of) else ""

    splices = _YamlEditor(text, before).splices(place, key, value, dropped)
    for splice in sorted(splices, reverse=True):  # from the end, so that offsets stay valid
        text = text[: splice.start] + splice.text + text[splice.end :]
    edited = text.encode(encoding)
    _refuse_other_changes(before, Document.parse(edited, path), place, {dropped: "", key: value})
    return edited


def _value_at(value: Any, place: Place) -> Any:
    for part in place:
        value = value[part]
    return value


def _refuse_other_changes(
    before: Document, after: Document, place: Place, changes: dict[str, str]
) -> None:
    """Raise InputError unless `changes`, at `place`, are all that differs between two documents."""
    wanted, found = copy.deepcopy(before.value), copy.deepcopy(after.value)
    _value_at(wanted, place).update(changes)
    for mapping in (_value_at(wanted, place), _value_at(found, place)):
        for key in changes:
            if mapping.get(key) == "":  # an empty value means the same as an absent key
                del mapping[key]
    other = _first_difference(wanted, found, ())
    if other is not None:
        name = ".".join(map(str, other))
        message = f"{name} would change too, since it takes its value from here by an anchor"
        raise before.error(place, message, "write its own value there")


def _first_difference(left: Any, right: Any, place: Place) -> Place | None:
    if not (isinstance(left, dict) and isinstance(right, dict)):
        return None if left == right else place
    for key in left | right:
        found = _first_difference(left.get(key), right.get(key), (*place, key))
        if found is not None:
            return found
    return None


class _AliasNode(yaml.Node):
    """The place where `*name` is written. Its value is the node that it refers to."""


class _AliasKeepingLoader(yaml.SafeLoader):
    """A loader that leaves an `_AliasNode` where PyYAML would put the anchored node itself."""

    def compose_node(self, parent: Any, index: Any) -> Any:
        event: Any = self.peek_event()  # type: ignore[no-untyped-call]
        node = super().compose_node(parent, index)
        if isinstance(event, yaml.AliasEvent):
            return _AliasNode("", node, event.start_mark, event.end_mark)  # type: ignore[arg-type]
        return node


class _YamlEditor:
    """Works out which characters of a YAML text have to change to set a key."""

    def __init__(self, text: str, document: Document) -> None:
        self._text = text
        self._document = document
        # A node's own start includes its anchor and its tag, which an edit has to keep.
        # Every scanned token has both marks; they are tested only because their type allows None.
        self._scalar_starts_by_end = {
            token.end_mark.index: token.start_mark.index
            for token in yaml.scan(text, yaml.SafeLoader)
            if isinstance(token, yaml.ScalarToken) and token.start_mark and token.end_mark
        }

    def splices(self, place: Place, key: str, value: str, dropped: str) -> list[_Splice]:
        """Return the edits that set `key` and remove `dropped`, if any, in a mapping.

        A key that is inherited through `<<` cannot be removed, so it is overridden with "".
        """
        node = self._find(place)
        pairs = {key: value} | ({dropped: ""} if dropped else {})
        if isinstance(node, _AliasNode):
            return [self._override_alias(node, pairs)]
        own = _own_entries(node)
        if dropped in own and key not in own:
            old_key, old_value = own[dropped]
            splices = [self._replace(old_key, key), self._replace(old_value, value)]
            missing = {dropped: ""} if _inherits(node, dropped) else {}
        else:
            splices = [self._replace(own[name][1], pairs[name]) for name in pairs if name in own]
            missing = {name: text for name, text in pairs.items() if name not in own}
        if missing:
            splices.append(self._insert(node, missing))
        return splices

    def _find(self, place: Place) -> yaml.Node:
        """Return the node at `place`, which must be written there and not come by an anchor."""
        node = yaml.compose(self._text, _AliasKeepingLoader)
        assert node
        for depth, part in enumerate(place):
            if isinstance(node, _AliasNode) or part not in _own_entries(node):
                message = f"{part} is written elsewhere, and comes here by an anchor"
                raise self._document.error(place[:depth], message, "write it out here")
            _, node = _own_entries(node)[str(part)]
        return node

    def _override_alias(self, alias: _AliasNode, pairs: dict[str, str]) -> _Splice:
        """Turn `*name` into `{<<: *name, key: value}`."""
        start, end = alias.start_mark.index, alias.end_mark.index
        written = "".join(f", {key}: {_scalar(value)}" for key, value in pairs.items())
        return _Splice(start, end, f"{{<<: {self._text[start:end]}{written}}}")

    def _replace(self, node: yaml.Node, value: str) -> _Splice:
        """Put `value` in a node's place, in the style that the node is written in."""
        start, end = node.start_mark.index, node.end_mark.index
        if not isinstance(node, yaml.ScalarNode):
            return _Splice(start, end, _scalar(value))
        if not node.value and not node.style:  # `key:` with nothing after it
            return _Splice(end, end, f" {_scalar(value)}")
        start = self._scalar_starts_by_end[end]
        if node.style in ("|", ">"):
            return self._replace_block(start, end, value)
        return _Splice(start, end, _scalar(value, node.style))

    def _replace_block(self, start: int, end: int, value: str) -> _Splice:
        """Put `value` in the place of a `|` or `>` scalar, and keep the comment of its header."""
        line_end = _LINE_END.search(self._text, start, end)
        header_end = line_end.start() if line_end else end
        header = self._text[start:header_end]
        body = self._text[header_end:end].rstrip(f" \t{_BREAKS}")
        body_end = header_end + len(body)
        indicators = header.split()[0]
        if body and value and indicators in ("|-", ">-"):
            return _Splice(body_end - len(body.lstrip(f" {_BREAKS}")), body_end, value)
        # Any other block would add a line end or an indent to the value, or has no line for it.
        return _Splice(start, body_end, _scalar(value) + header.removeprefix(indicators))

    def _insert(self, mapping: yaml.Node, pairs: dict[str, str]) -> _Splice:
        """Add keys before a mapping's first, since its last may end in a comment or a block."""
        assert isinstance(mapping, yaml.MappingNode)
        first_key, _ = mapping.value[0]
        mark = first_key.start_mark
        line_ends = _LINE_END.findall(self._text, 0, mark.index)
        newline = line_ends[-1] if line_ends else "\n"  # that of the line before
        separator = ", " if mapping.flow_style else newline + " " * mark.column
        written = "".join(f"{key}: {_scalar(value)}{separator}" for key, value in pairs.items())
        return _Splice(mark.index, mark.index, written)


def _unaliased(node: yaml.Node) -> yaml.Node:
    return node.value if isinstance(node, _AliasNode) else node


def _own_entries(mapping: yaml.Node) -> Entries:
    """Return the entries that are written in a mapping, without those that `<<` merges in."""
    return {_unaliased(key).value: (key, value) for key, value in mapping.value if key.tag != MERGE}


def _inherits(mapping: yaml.Node, name: str) -> bool:
    """Return whether a mapping gets the key `name` through `<<`, at any depth."""
    merged = [_unaliased(value) for key, value in mapping.value if key.tag == MERGE]
    parents: list[yaml.Node] = []
    for node in merged:
        parents += map(_unaliased, node.value if isinstance(node, yaml.SequenceNode) else [node])
    return any(name in _own_entries(parent) or _inherits(parent, name) for parent in parents)


def _scalar(value: str, style: str | None = None) -> str:
    """Write a value in the quotes of `style`, or bare if every YAML reader takes that for text."""
    if style == "'":
        return "'" + value.replace("'", "''") + "'"
    is_bare = not style and _PLAIN.fullmatch(value) and not _NUMBER.fullmatch(value)
    tag = yaml.resolver.Resolver().resolve(yaml.ScalarNode, value, (True, False))
    return value if is_bare and tag.endswith(":str") else json.dumps(value, ensure_ascii=False)
