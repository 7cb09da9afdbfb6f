"""Where a login comes from, how it is used, and where it never goes."""

import base64
import json
import logging
import os
import time
import traceback
from urllib.parse import parse_qs, urlsplit

import pytest
import trustme
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import padding

from kmatrix.errors import DeniedError, DownError, KmatrixError
from kmatrix.registry import Artifact, Descriptor, Layer, Repository, credentials, session
from tests.support.publishing import first_file
from tests.support.registries import secure_registry

PASSWORD = "c0rrect:horse"
BLOB = Descriptor.of(b"content", "text/plain")
BASIC = (401, {"WWW-Authenticate": 'Basic realm="r"'}, b"")


def bearer(realm):
    return 401, {"WWW-Authenticate": f'Bearer realm="{realm.url}/token",service="s"'}, b""


@pytest.fixture
def configure(home):
    return lambda **config: (home / "config.json").write_text(json.dumps(config))


@pytest.fixture
def helper(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", f"{tmp_path}:{os.environ['PATH']}")

    def write(name, answer, status=0):
        text = answer if isinstance(answer, str) else json.dumps(answer)
        script = f"#!/bin/sh\ncat >{tmp_path}/asked\necho '{text}'\nexit {status}\n"
        path = tmp_path / f"docker-credential-{name}"
        path.write_text(script)
        path.chmod(0o755)

    return write


@pytest.mark.parametrize(
    ("key", "host", "is_used"),
    [
        ("h:5000", "h:5000", True),
        ("https://h:5000/v2/", "h:5000", True),
        ("https://index.docker.io/v1/", "docker.io", True),
        ("h", "h:5000", False),
        ("h.example", "h.example.org", False),
    ],
)
def test_a_stored_login_is_for_one_host_and_port(log_in, key, host, is_used):
    log_in(key, PASSWORD)
    found = credentials.find(host)
    assert (found and found.password) == (PASSWORD if is_used else None)
    assert PASSWORD not in repr(found)


def test_the_environment_comes_first_then_the_hosts_helper_then_the_store(
    configure, helper, monkeypatch, tmp_path
):
    helper("own", {"Username": "u", "Secret": "own"})
    helper("store", {"Username": "<token>", "Secret": "store"})
    configure(credHelpers={"a": "own"}, credsStore="store", auths={"a": {}, "b": {}})
    assert credentials.find("a").password == "own"
    assert credentials.find("docker.io").identity_token == "store"
    assert (tmp_path / "asked").read_text() == "https://index.docker.io/v1/"
    helper("store", "credentials not found in native keychain", 1)
    assert credentials.find("b") is None
    given = {"auths": {"a": {"username": "u", "password": "given"}}}
    monkeypatch.setenv("DOCKER_AUTH_CONFIG", json.dumps(given))
    assert credentials.find("a").password == "given"


@pytest.mark.parametrize(
    ("config", "cause"),
    [
        ('{"credsStore": "missing"}', "cannot run docker-credential-missing"),
        ('{"credsStore": "failing"}', "failed with status 3"),
        ('{"credsStore": "garbled"}', "not a JSON object"),
        (f'{{"auths": "{PASSWORD}', "config.json is not a JSON object"),
        (f'{{"auths": {{"HOST": {{"auth": "{PASSWORD}"}}}}}}', "not USER:PASSWORD"),
    ],
)
def test_a_login_that_cannot_be_read_is_named_only_when_it_is_needed(
    serve, home, helper, config, cause
):
    helper("failing", PASSWORD, 3)
    helper("garbled", PASSWORD)
    stub, realm = serve(), serve()
    (home / "config.json").write_text(config.replace("HOST", stub.address))
    realm.in_turn((200, {}, {"token": "for-anyone"}))
    stub.ping = bearer(realm)
    stub.in_turn((200, {}, b"content"), stub.ping)
    assert stub.repository.blob(BLOB) == b"content"
    with pytest.raises(DeniedError, match=cause) as raised:
        stub.repository.blob(BLOB)
    assert PASSWORD not in str(raised.value)


def signed(claims, signer):
    def encoded(raw):
        return base64.urlsafe_b64encode(raw).rstrip(b"=")

    certificate = "".join(signer.cert_pem.bytes().decode().splitlines()[1:-1])
    header = {"typ": "JWT", "alg": "RS256", "x5c": [certificate]}
    text = b".".join(encoded(json.dumps(each).encode()) for each in (header, claims))
    key = serialization.load_pem_private_key(signer.private_key_pem.bytes(), None)
    return (text + b"." + encoded(key.sign(text, padding.PKCS1v15(), hashes.SHA256()))).decode()


def test_tokens_with_a_real_registry(serve, log_in, home, tmp_path):
    """Anyone may pull, and only the login may push."""
    realm, signer = serve(), trustme.CA(key_type=trustme.KeyType.RSA)
    bundle = str(tmp_path / "signer.pem")
    signer.cert_pem.write_to_path(bundle)

    def issue(seen):
        given = seen.headers.get("Authorization")
        if given not in (None, f"Basic {auth}"):
            return 401, {}, b""
        scopes = [each.split(":") for each in parse_qs(urlsplit(seen.path).query)["scope"]]
        access = [
            {"type": kind, "name": name, "actions": wanted.split(",") if given else ["pull"]}
            for kind, name, wanted in scopes
        ]
        claims = {"iss": "i", "aud": "s", "exp": int(time.time()) + 600, "access": access}
        return 200, {}, {"token": signed(claims, signer)}

    realm.answer = issue
    token = {"realm": realm.url, "service": "s", "issuer": "i", "rootcertbundle": bundle}
    with secure_registry(tmp_path / "registry", auth={"token": token}) as registry:
        certificates = home / "certs.d" / registry.address
        certificates.mkdir(parents=True)
        (certificates / "ca.crt").write_bytes(registry.ca.read_bytes())
        auth, name = log_in(registry.address, PASSWORD), f"{registry.address}/a"
        artifact = Artifact("application/x", [Layer(b"content", "text/plain")])
        assert Repository.open(name, push=True).put_artifact(artifact, "one")
        assert len(realm.asked) == 1
        assert Repository.open(name).put_artifact(artifact, "two")  # the scope widens on demand

        log_in(registry.address, "wrong")
        with pytest.raises(DeniedError):
            Repository.open(name).head("one")
        (home / "config.json").unlink()
        assert first_file(Repository.open(name), "one") == b"content"
        with pytest.raises(DeniedError, match="with no login"):
            Repository.open(name, push=True).put_artifact(artifact, "three")


def test_a_token_is_renewed_when_it_runs_out_or_is_refused(serve, monkeypatch):
    stub, realm, now = serve(), serve(), [0]
    monkeypatch.setattr(session, "monotonic", lambda: now[0])
    realm.answer = lambda _: (200, {}, {"access_token": f"t{len(realm.asked)}"})
    stub.ping, repository = bearer(realm), stub.repository
    stub.in_turn(*[(200, {}, b"")] * 3, stub.ping, (200, {}, b""))
    for now[0] in (0, 30, 59, 60):
        assert repository.has_blob(BLOB.digest)
    used = [each.headers["Authorization"] for each in stub.asked]
    assert used == [f"Bearer t{number}" for number in (1, 1, 2, 2, 3)]


def test_an_identity_token_is_traded_and_a_registry_token_is_used_as_it_is(serve, configure):
    stub, realm = serve(), serve()
    stub.ping = bearer(realm)
    realm.in_turn((200, {}, {"access_token": "traded"}))
    for kind in ("identitytoken", "registrytoken"):
        configure(auths={stub.address: {kind: "stored"}})
        stub.repository.head("x")
    (asked,) = realm.asked
    assert (asked.method, parse_qs(asked.body.decode())["refresh_token"]) == ("POST", ["stored"])
    assert [e.headers["Authorization"] for e in stub.asked] == ["Bearer traded", "Bearer stored"]


@pytest.mark.parametrize("answer", [(404, {}, b""), (200, {}, {}), (200, {}, {"token": "a\nb"})])
def test_a_realm_that_gives_no_token_is_down_and_not_absent(serve, answer):
    stub, realm = serve(), serve()
    stub.ping = bearer(realm)
    realm.in_turn(answer)
    with pytest.raises(DownError, match="token"):
        stub.repository.head("x")


def test_no_credential_follows_a_redirect_a_location_or_a_link(serve, log_in, monkeypatch, home):
    stub, other = serve(), serve()
    auth = log_in(stub.address, PASSWORD)
    (home / "netrc").write_text("default login someone password from-netrc\n")
    monkeypatch.setenv("NETRC", str(home / "netrc"))
    stub.ping, repository = BASIC, stub.repository
    stub.in_turn(
        (307, {"Location": f"{other.url}/blob", "Set-Cookie": "session=1"}, b""),
        (200, {"Link": f'<{other.url}/tags>; rel="next"'}, {"tags": ["a"]}),
        (404, {}, b""),
        (202, {"Location": f"{other.url}/upload"}, b""),
    )
    other.in_turn((200, {}, b"content"), (200, {}, {"tags": ["b"]}), (201, {}, b""))
    assert repository.blob(BLOB) == b"content" and list(repository.tags()) == ["a", "b"]
    repository.put_blob(b"content", "text/plain")
    assert {each.headers["Authorization"] for each in stub.asked} == {f"Basic {auth}"}
    assert len(other.asked) == 3
    assert not any({"Authorization", "Cookie"} & set(each.headers) for each in other.asked)


def test_another_hosts_challenge_is_not_answered(serve, log_in):
    stub, other = serve(), serve()
    log_in(stub.address, PASSWORD)
    other.ping = other_challenge = bearer(other)
    other.in_turn(other_challenge)
    stub.ping = (307, {"Location": f"{other.url}/v2/"}, b"")
    stub.in_turn((307, {"Location": f"{other.url}/blob"}, b""))
    with pytest.raises(DeniedError, match=f"from {other.address}"):
        stub.repository.blob(BLOB)
    assert [each.path for each in other.seen] == ["/v2/", "/blob"]


@pytest.mark.parametrize("kind", ["password", "identitytoken"])
def test_a_realm_cannot_pass_the_login_on(serve, configure, kind):
    stub, realm, other = serve(), serve(), serve()
    configure(auths={stub.address: {"username": "u", kind: "s3cret"}})
    stub.ping = bearer(realm)
    realm.in_turn((307, {"Location": other.url}, b""))
    with pytest.raises(DownError):
        stub.repository.head("x")
    assert not any("Authorization" in each.headers or each.body for each in other.seen)


@pytest.mark.parametrize("status", [400, 401, 403, 500, 307])
def test_no_error_or_log_holds_a_credential(serve, log_in, caplog, status):
    caplog.set_level(logging.INFO)
    stub, realm, storage = serve(), serve(), serve()
    secrets = [log_in(stub.address, PASSWORD), PASSWORD, "the-t0ken", "s1gnature"]
    realm.in_turn((200, {}, {"token": secrets[2]}))
    storage.in_turn(None)
    stub.ping = bearer(realm)
    echo = {"errors": [{"code": "C", "message": " ".join(secrets[:3])}]}
    stub.in_turn((status, {"Location": f"{storage.url}/?key={secrets[3]}"}, echo))
    with pytest.raises(KmatrixError) as raised:
        stub.repository.blob(BLOB)
    shown = "".join(traceback.format_exception(raised.value)) + caplog.text
    assert not [secret for secret in secrets if secret in shown]
