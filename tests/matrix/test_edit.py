"""Setting one key of a YAML file, as `bump` does, without disturbing the rest."""

from pathlib import Path

import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st

from kmatrix.errors import InputError
from kmatrix.matrix.document import Document
from kmatrix.matrix.edit import set_key

PATH = Path("matrix.yaml")


def edit(text, key="ref", value="v2", instead_of="ref", encoding="utf-8"):
    content = text.encode(encoding)
    return set_key(content, PATH, ("pins", "p"), key, value, instead_of=instead_of).decode(encoding)


# Ways to write pins.p.ref. `@` stands for its value.
SHAPES = [
    "# v1\npins:\n  o: {ref: v1}\n  p:\n    # é v1\n    ref:   @  # v1\n\n    bases: [v1]",
    "pins: {p: {bases: [b] , ref: @ }, o: {ref: v1}}\n",
    "pins:\n  p: {ref: '@'}\n",
    'pins:\n  "p":\n    "ref": "@"\n',
    "pins:\r\n  p:\r\n    ref: @\r\n  o:\r\n    ref: v1\n",
    "\ufeffpins:\n  p: {ref: @}\n",
    "---\npins:\n  p: &pin\n    ref: &v1 !!str @\n...\n",
    "pins:\n  p:\n    ref:\n      @\n",
    "pins:\n  p:\n    ref: >-  # v1\n      @\n\n    env: {}\n",
    "pins:\n  o: &o {ref: v1, bases: &b [x]}\n  p: {<<: *o, ref: @, bases: *b}\n",
]


@pytest.mark.parametrize("shape", SHAPES)
def test_only_the_value_changes(shape):
    assert edit(shape.replace("@", "v1")) == shape.replace("@", "v2")


@pytest.mark.parametrize("encoding", ["utf-16-le", "utf-16-be"])
def test_a_wide_encoding_stays(encoding):
    assert edit("\ufeffpins: {p: {ref: v1}}", encoding=encoding) == "\ufeffpins: {p: {ref: v2}}"


@pytest.mark.parametrize(
    ("before", "key", "after"),
    [
        ("{ref: 'v1', env: {}} # x", "commit", "{commit: 'abcd', env: {}} # x"),
        ("{ref: *v}", "ref", "{ref: abcd}"),
        ("*o", "ref", "{<<: *o, ref: abcd}"),
        ("*o", "commit", '{<<: *o, commit: abcd, ref: ""}'),
        ("{<<: *o}", "ref", "{ref: abcd, <<: *o}"),
        ("{<<: [*o], ref: v0}", "commit", '{ref: "", <<: [*o], commit: abcd}'),
        ("\n    <<: *o  # x", "ref", "\n    ref: abcd\n    <<: *o  # x"),
        ("\n    commit:\n    ref: v0", "commit", '\n    commit: abcd\n    ref: ""'),
    ],
)
def test_a_key_is_renamed_added_or_cut_loose_from_its_anchor(before, key, after):
    start = "pins:\n  o: &o {ref: &v v1}\n  p: "
    assert edit(f"{start}{before}\n", key, "abcd") == f"{start}{after}\n"


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ("pins:\n  p: {ref: &v v1}\n  o: {ref: *v}", "matrix.yaml:2: pins.o.ref would change too"),
        ("pins:\n  p: &p {ref: v1}\n  o: {<<: *p}", "pins.o.ref would change too"),
        ("all: &all {p: {ref: v1}}\npins: *all", "p is written elsewhere"),
    ],
)
def test_an_edit_that_would_spread_is_refused(text, said):
    with pytest.raises(InputError, match=said):
        edit(text)


@given(
    st.sampled_from([shape for shape in SHAPES if ">-" not in shape]),
    st.sampled_from(["1.10", "1234567", "12e45", "no", "null", "0x1f", "2026-01-01", "a#b", "a:"])
    | st.text("av1.,{}[]#&*!|>'\"%@`=-/é", min_size=1, max_size=8),
)
def test_any_value_is_read_back_as_that_text_by_any_reader(shape, value):
    edited = edit(shape.replace("@", "v1"), value=value)
    assert Document.parse(edited.encode(), PATH).value["pins"]["p"]["ref"] == value
    assert yaml.safe_load(edited)["pins"]["p"]["ref"] == value


LINE_ENDS = ["\n", "\r\n", "\r", "\x85", "\u2028"]
BLOCKS = [">-", "|-", ">", "|", "|+", ">2-", "|-1"]
STYLES = ["v1", "'v1'", '"v\\\n      1"', "v\n      1", "", ">-", "|  # kept"]
STYLES += [f"{header}  # kept\n      v1\n" for header in BLOCKS]


@pytest.mark.parametrize("line_end", LINE_ENDS)
def test_a_block_keeps_its_header_with_any_line_end(line_end):
    shape = "pins:\n  p:\n    ref: >-  # v1\n      @\n\n    env: {}\n".replace("\n", line_end)
    assert edit(shape.replace("@", "v1")) == shape.replace("@", "v2")


@given(
    st.sampled_from(LINE_ENDS),
    st.sampled_from(STYLES),
    st.sampled_from(["", "\n", "\n    env: {a: b}  # last\n"]),
    st.sampled_from(["ref", "commit", "git"]),
    st.sampled_from(["", "\n    commit: abc"]),
)
def test_any_line_end_and_style_is_edited_and_nothing_is_lost(line_end, style, rest, key, more):
    text = f"# first\npins:\n  p:{more}\n    ref: {style}{rest}".replace("\n", line_end)
    edited = edit(text, key, instead_of="" if key == "git" else "ref")
    before, after = (Document.parse(t.encode(), PATH).value["pins"]["p"] for t in (text, edited))
    assert after[key] == "v2" and after.get("env") == before.get("env")
    assert edited.count("#") == text.count("#")
    assert not set(edited.replace(line_end, "")) & set("".join(LINE_ENDS))
