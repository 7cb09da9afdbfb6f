"""Evaluate the part of GitHub's `${{ }}` language that our workflows use, and refuse the rest."""

import json
import re

_TOKEN = re.compile(r"\s*('[^']*'|\d+|[A-Za-z_][\w-]*|&&|\|\||[!=]=|[!.()\[\]])")
_TEMPLATE = re.compile(r"\$\{\{(.*?)\}\}")


def is_true(value):
    return value not in (None, False, 0, "")


def evaluate(text, context):
    """Return the value of an expression. Its functions are entries of the context.

    The parser turns each operand into a function of no arguments, so that && and || stop early.
    """
    tokens = _TOKEN.findall(text)
    assert "".join(tokens).replace(" ", "") == text.replace(" ", ""), text

    def take(*wanted):
        return tokens.pop(0) if tokens and tokens[0] in wanted else None

    def chain(operators, operand):
        left = operand()
        while operator := take(*operators):
            left = _binary(operator, left, operand())
        return left

    def either():
        return chain(["||"], lambda: chain(["&&"], lambda: chain(["==", "!="], unary)))

    def unary():
        if take("!"):
            inner = unary()
            return lambda: not is_true(inner())
        value = atom()
        while opener := take(".", "["):
            value = _member(value, tokens.pop(0))
            assert opener == "." or take("]")
        return value

    def atom():
        token = tokens.pop(0)
        if token.startswith("'"):
            return lambda: token[1:-1]
        if not take("("):
            return lambda: context[token]
        arguments = [] if tokens[0] == ")" else [either()]
        assert take(")")
        function = (context | {"fromJSON": json.loads})[token]
        return lambda: function(*(each() for each in arguments))

    whole = either()
    assert not tokens, text
    return whole()


def _binary(operator, left, right):
    """Return a function that evaluates `left OPERATOR right`."""
    return {
        "&&": lambda: right() if is_true(left()) else left(),
        "||": lambda: left() if is_true(left()) else right(),
        "==": lambda: left() == right(),
        "!=": lambda: left() != right(),
    }[operator]


def _member(owner, key):
    """Return a function that evaluates `owner.key` or `owner[key]`. A missing one is None."""

    def value():
        found = owner()
        if key.isdigit():
            return dict(enumerate(found)).get(int(key))
        return (found or {}).get(key)

    return value


def text_of(value):
    """Return a value as GitHub writes it into a string."""
    if value is None:
        return ""
    return value if isinstance(value, str) else json.dumps(value)


def fill(value, context):
    """Evaluate the expressions in a value. One that is a single expression keeps its type."""
    if isinstance(value, dict):
        return {key: fill(each, context) for key, each in value.items()}
    if not isinstance(value, str):
        return value
    whole = _TEMPLATE.fullmatch(value)
    if whole and value.count("${{") == 1:
        return evaluate(whole[1], context)
    return _TEMPLATE.sub(lambda match: text_of(evaluate(match[1], context)), value)


def holds(condition, context, *, all_is_well):
    """Return whether an `if` holds. It implies success(), unless it asks for a status itself."""
    text = _TEMPLATE.sub(r"\1", condition or "'true'")
    if "cancelled()" not in text and not all_is_well:
        return False
    return is_true(evaluate(text, context | {"cancelled": lambda: False}))
