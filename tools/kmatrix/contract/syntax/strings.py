"""Lower the f-strings of Python 3.12 (PEP 701) and the t-strings of 3.14 (PEP 750).

Their fields may hold any expression, with quotes, comments and line breaks, so an older Python
cannot even tell where such a string ends. `f"a{x["k"]}"` becomes `"".join(['a', (x["k"]), ''])`,
in which each expression is ordinary code on its own line.
"""

import ast
import re
from typing import NamedTuple

_OPENING = r"""(?P<prefix>(?<!\w)(?i:[rbuft]|r[bft]|[bft]r))?(?P<quote>\"\"\"|'''|"|')"""
_STRING_START = re.compile(_OPENING)
# All that matters in code: strings, comments, brackets, and the marks that end a field.
_IN_CODE = re.compile(rf"{_OPENING}|#.*|[=!<>]=|[][(){{}}=!:]")
# What may stand between two strings that Python joins. Only brackets allow a line break.
_GAP_ON_A_LINE = re.compile(r"(?:[ \t\f]|\\\n)*")
_GAP_IN_BRACKETS = re.compile(r"(?:\s|\\\n|#.*)*")
_CONVERSION = re.compile(r"![rsa]")
_NAMED_CHARACTER = re.compile(r"\\N\{[^}\n]*\}")
# How many format specs may be around a field, as in Python itself.
_MAX_NESTING = 2


class _String(NamedTuple):
    """One string literal."""

    prefix: str  # in lower case
    parts: str  # the source of its texts and fields, each followed by a comma


def lower_strings(text: str) -> str:
    """Return the source without the strings that this Python lacks, or raise SyntaxError."""
    return _Scanner(text).code(in_field=False)


class _Scanner:
    """Reads source from left to right. Each method starts at `_at`, and moves it on."""

    def __init__(self, text: str) -> None:
        self._text = text
        self._at = 0

    def code(self, *, in_field: bool) -> str:
        """Return lowered code, up to the end of the file or of a field's expression."""
        text, pieces, depth = self._text, [], 0
        while match := _IN_CODE.search(text, self._at):
            pieces.append(text[self._at : match.start()])
            self._at = match.start()
            if match["quote"]:
                pieces.append(self._adjacent_strings(in_brackets=in_field or depth > 0))
                continue
            if in_field and depth == 0 and match[0] in ("}", "=", "!", ":", ")", "]"):
                return "".join(pieces)
            depth += (match[0] in "([{") - (match[0] in ")]}")
            pieces.append(match[0])
            self._at = match.end()
        if in_field:
            raise self._error("f-string: expecting '}'")
        return "".join(pieces) + text[self._at :]

    def _adjacent_strings(self, *, in_brackets: bool) -> str:
        """Return a string and those that follow it, which are one expression."""
        start, prefixes, parts = self._at, [], []
        while opening := _STRING_START.match(self._text, self._at):
            string = self._string(opening)
            prefixes.append(string.prefix)
            end = self._at
            gap = self._skip(_GAP_IN_BRACKETS if in_brackets else _GAP_ON_A_LINE)
            parts += [string.parts, "\n" * gap.count("\n")]
        self._at = end
        source, letters = self._text[start:end], "".join(prefixes)
        if not {"f", "t"}.intersection(letters) or ("t" not in letters and _parses(source)):
            return source
        if "b" in letters or 0 < letters.count("t") < len(prefixes):
            raise self._error("cannot mix these kinds of string literal")
        # It starts with a string, so it is valid only where the original is. A bracket would turn
        # the invalid `print f"..."` into a call.
        return f'"".join([{"".join(parts[:-1])}])'

    def _string(self, opening: re.Match[str]) -> _String:
        """Read one string literal."""
        prefix, quote = (opening["prefix"] or "").lower(), opening["quote"]
        self._at = opening.end()
        if "f" in prefix or "t" in prefix:
            parts = self._texts_and_fields(prefix, quote, nesting=0)
            self._at += len(quote)
            return _String(prefix, parts)
        character = r"[^\\]" if len(quote) == 3 else r"[^\\\n]"
        rest = re.compile(rf"(?:{character}|\\[\s\S])*?{quote}").match(self._text, self._at)
        if rest is None:
            raise self._error("unterminated string literal")
        self._at = rest.end()
        return _String(prefix, f"{opening[0]}{rest[0]},")

    def _texts_and_fields(self, prefix: str, quote: str, nesting: int) -> str:
        """Return the parts of an f-string, or of a format spec that is in `nesting` fields."""
        parts, in_spec = [], nesting > 0
        while True:
            parts.append(self._literal_text(prefix, quote, in_spec=in_spec))
            if not self._text.startswith("{", self._at):
                break
            if nesting > _MAX_NESTING:
                raise self._error("f-string: expressions nested too deeply")
            parts.append(self._field(prefix, quote, nesting))
        if not in_spec and not self._text.startswith(quote, self._at):
            raise self._error("unterminated f-string, or a single '}' in one")
        return "".join(parts)

    def _literal_text(self, prefix: str, quote: str, *, in_spec: bool) -> str:
        """Return the text up to the next brace or the closing quote, as a plain string."""
        text, start, pieces = self._text, self._at, []
        is_raw = "r" in prefix
        while self._at < len(text) and not text.startswith(quote, self._at):
            pair = text[self._at : self._at + 2]
            if pair in ("{{", "}}") and not in_spec:
                pieces.append(pair[0])
                self._at += 2
                continue
            if pair[0] in "{}" or (pair[0] == "\n" and len(quote) == 1):
                break
            named = None if is_raw else _NAMED_CHARACTER.match(text, self._at)
            # A backslash escapes the next character, unless that is a brace.
            is_escape = pair[0] == "\\" and pair[1:] not in "{}"
            pieces.append(named[0] if named else pair if is_escape else pair[0])
            self._at += len(pieces[-1])
        # The space keeps a last quote or backslash of the text apart from the closing quote.
        literal = f"{'r' if is_raw else ''}{quote}{''.join(pieces)} {quote}"
        try:
            value = ast.literal_eval(literal)[:-1]
        except SyntaxError as error:
            raise self._error(error.msg) from error
        return f"{value!r}," + "\n" * text.count("\n", start, self._at)

    def _field(self, prefix: str, quote: str, nesting: int) -> str:
        """Return the expression of `{expression=!r:spec}`, and then the parts of its spec."""
        self._at += 1
        expression = self.code(in_field=True)
        if _GAP_IN_BRACKETS.fullmatch(expression):
            raise self._error("f-string: valid expression required before '}'")
        if self._text.startswith("=", self._at):
            self._at += 1
        gaps = self._skip(_GAP_IN_BRACKETS)
        self._skip(_CONVERSION)
        gaps += self._skip(_GAP_IN_BRACKETS)
        parts = f"({expression})," + "\n" * gaps.count("\n")
        if self._text.startswith(":", self._at):
            self._at += 1
            parts += self._texts_and_fields(prefix, quote, nesting + 1)
        if not self._text.startswith("}", self._at):
            raise self._error("f-string: expecting '}'")
        self._at += 1
        return parts

    def _skip(self, pattern: re.Pattern[str]) -> str:
        """Move past a pattern if it is here, and return what it matched."""
        match = pattern.match(self._text, self._at)
        self._at = match.end() if match else self._at
        return match[0] if match else ""

    def _error(self, message: str) -> SyntaxError:
        return SyntaxError(message, ("", self._text.count("\n", 0, self._at) + 1, 1, ""))


def _parses(strings: str) -> bool:
    """Return whether this Python can read some strings as they are."""
    try:
        ast.parse(f"({strings})")
    except SyntaxError:
        return False
    return True
