"""Image names, challenges, Retry-After and manifests, read with no server."""

import pytest
from hypothesis import event, given
from hypothesis import strategies as st

from kmatrix.errors import InputError, MachineError
from kmatrix.host.retry import parse_retry_after
from kmatrix.registry import Artifact, Descriptor, Layer, Manifest, Reference, Repository
from kmatrix.registry.challenge import Challenge
from kmatrix.registry.manifest import OCI_INDEX
from kmatrix.registry.reference import DIGEST, TAG

SHA = "sha256:" + "a" * 64


@pytest.mark.parametrize(
    ("text", "parts"),
    [
        ("debian", ("docker.io", "library/debian", "", "")),
        ("rocm/pytorch:7.2", ("docker.io", "rocm/pytorch", "7.2", "")),
        ("index.docker.io/debian", ("docker.io", "library/debian", "", "")),
        ("localhost/a", ("localhost", "a", "", "")),
        ("localhost:5000", ("docker.io", "library/localhost", "5000", "")),
        ("[::1]:5000/a/b__c", ("[::1]:5000", "a/b__c", "", "")),
        (f"ghcr.io/a/b:T_1@{SHA}", ("ghcr.io", "a/b", "T_1", SHA)),
    ],
)
def test_a_name_is_read_as_docker_reads_it(text, parts):
    assert Reference.parse(text) == Reference(*parts)


@pytest.mark.parametrize(
    "text",
    ["", "https://ghcr.io/a", "ghcr.io/A", "ghcr.io/", "a/../b", "a:-b", "a@sha256:1", "h:99999/a"],
)
def test_what_is_not_a_name_is_bad_input(text):
    with pytest.raises(InputError):
        Reference.parse(text)


@pytest.mark.parametrize("text", ["me:hunter2@ghcr.io/a", f"https://me:hunter2@ghcr.io/a@{SHA}"])
def test_a_password_in_a_name_is_not_repeated(text):
    with pytest.raises(InputError) as raised:
        Reference.parse(text)
    assert "hunter2" not in str(raised.value)


def test_a_repository_has_no_tag_and_a_tag_no_path():
    with pytest.raises(InputError, match="not a repository"):
        Repository.open("127.0.0.1:1/a:b")
    with pytest.raises(InputError, match="neither a tag nor a digest"):
        Repository.open("127.0.0.1:1/a").head("../../c")


@given(
    st.sampled_from(["ghcr.io", "localhost", "h:5000", "[::1]"]),
    st.from_regex(r"[a-z0-9]{1,5}([._/-][a-z0-9]{1,5}){0,4}", fullmatch=True),
    st.just("") | st.from_regex(TAG, fullmatch=True),
    st.just("") | st.from_regex(DIGEST, fullmatch=True),
)
def test_a_name_survives_being_written_and_read(host, path, tag, digest):
    name = Reference(host, path, tag, digest)
    assert Reference.parse(str(name)) == name


@st.composite
def names_with_noise(draw):
    """Draw a valid name with up to two characters put in, so that many are still valid."""
    name = draw(st.sampled_from(["ab", "a/b:1", "h.io/a", "h:50/a/b:t", "[::1]/a", f"a@{SHA}"]))
    at = draw(st.integers(0, len(name)))
    noise = draw(st.text(st.sampled_from("ab1") | st.sampled_from("A./:@[]-_ \n?#%"), max_size=2))
    return name[:at] + noise + name[at:]


@given(names_with_noise())
def test_any_text_is_a_name_or_bad_input(text):
    try:
        name = Reference.parse(text)
    except InputError:
        event("refused")
        return
    assert Reference.parse(str(name)) == name
    assert not set(str(name)) & set(" \n?#%")


@given(st.dictionaries(st.sampled_from(["service", "scope", "error"]), st.text('a,= "\\:')))
def test_a_challenge_keeps_commas_and_quotes_in_its_values(parameters):
    parameters |= {"realm": "r"}
    escaped = {k: v.replace("\\", "\\\\").replace('"', '\\"') for k, v in parameters.items()}
    header = 'Basic realm="x", Bearer ' + ", ".join(f'{k}="{v}"' for k, v in escaped.items())
    assert Challenge.parse(header) == Challenge("bearer", parameters)


def test_a_challenge_may_be_bare_or_of_no_use():
    assert Challenge.parse("bearer Realm=https://h/t,scope=a:b").scopes == ["a:b"]
    assert Challenge.parse("BASIC").scheme == "basic"
    assert Challenge.parse("Negotiate") is Challenge.parse("Bearer") is None


def test_retry_after_is_seconds_or_a_date():
    assert [parse_retry_after(each) for each in ("7", "", "soon", "-1")] == [7, 0, 0, 0]
    assert parse_retry_after("Wed, 21 Oct 2015 07:28:00 GMT") == 0
    assert parse_retry_after("Wed, 21 Oct 2215 07:28:00 GMT") > 1e9


def test_an_artifacts_bytes_never_change():
    artifact = Artifact("application/x", [Layer(b"1", "text/plain", "a")], Descriptor("m", SHA, 2))
    assert artifact.manifest.digest.startswith("sha256:ca408743fdb49701dbefd459")
    assert artifact.manifest.subject == Descriptor("m", SHA, 2)


@pytest.mark.parametrize("entries", [7, [7], [{"digest": "../x", "size": 1}], [{"digest": SHA}]])
def test_a_malformed_index_is_an_error(entries):
    with pytest.raises(MachineError):
        Manifest.from_json({"mediaType": OCI_INDEX, "manifests": entries}).child("amd64")
