"""Splitting a Dockerfile into instructions."""

import pytest

from kmatrix.matrix.dockerfile_syntax import instructions


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("# one \\\n  from a\r\n\nRUN b", [("FROM", "a", ""), ("RUN", "b", "")]),
        ("RUN \\\n a \\ \r\n  # why\n\n b\n", [("RUN", "a  b", "")]),
        ("RUN <<A <<-'B'\nFROM x\nA\n\tB\n", [("RUN", "<<A <<-'B'", "\nFROM x\nA\n\tB")]),
        ("RUN echo 'a <<B'\nUSER c", [("RUN", "echo 'a <<B'", ""), ("USER", "c", "")]),
        ("# escape=`\nRUN a `\n b\\\nUSER c", [("RUN", "a  b\\", ""), ("USER", "c", "")]),
        ("#syntax=x\r\n# ESCAPE = ` \r\nRUN`\r\n a", [("RUN", "a", "")]),
        ("# too late\n# escape=`\nRUN a \\\n`b`\n", [("RUN", "a `b`", "")]),
    ],
)
def test_a_dockerfile_is_split_into_whole_instructions(text, expected):
    found = [(each.keyword, each.arguments, each.heredocs) for each in instructions(text)]
    assert found == expected


def test_spans_point_into_the_text_as_written():
    text = "FROM a\nRUN b \\\n <<END\nc\nEND\n"
    _, run = instructions(text)
    assert text[slice(*run.arguments_span)] == "b \\\n <<END"
    assert text[slice(*run.heredocs_span)] == "\nc\nEND"
