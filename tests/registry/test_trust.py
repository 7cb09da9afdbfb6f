"""Private CAs, client certificates, proxies, and where plain HTTP is allowed."""

import pytest

from kmatrix.errors import DownError, MachineError
from kmatrix.registry import Descriptor, trust


@pytest.fixture
def stranger(serve, monkeypatch):
    """A registry whose CA is not trusted yet."""
    monkeypatch.delenv("SSL_CERT_FILE")
    return serve()


@pytest.fixture
def far(monkeypatch):
    """The stubs count as other machines."""
    monkeypatch.setattr(trust, "is_loopback", lambda host: False)
    for name in ("http_proxy", "https_proxy", "all_proxy", "no_proxy"):
        monkeypatch.delenv(name, raising=False)
        monkeypatch.delenv(name.upper(), raising=False)


def test_an_unknown_ca_is_refused_at_once_with_the_remedy(stranger, waits):
    with pytest.raises(DownError, match="is not trusted") as raised:
        stranger.repository.head("x")
    assert f"/etc/docker/certs.d/{stranger.address}/ca.crt" in raised.value.hint
    assert not (waits or stranger.seen)


@pytest.mark.parametrize("place", ["docker", "xdg/docker", "SSL_CERT_FILE", "REQUESTS_CA_BUNDLE"])
def test_a_private_ca_is_found(stranger, authority, tmp_path, monkeypatch, place):
    folder = tmp_path / place / "certs.d" / stranger.address
    folder.mkdir(parents=True)
    authority.cert_pem.write_to_path(folder / "any.crt")
    if place.isupper():
        monkeypatch.setenv(place, str(folder / "any.crt"))
    assert stranger.repository.head("x") is None


def test_a_damaged_certificate_file_is_named(stranger, home):
    folder = home / "certs.d" / stranger.address
    folder.mkdir(parents=True)
    (folder / "ca.crt").write_text("not PEM")
    with pytest.raises(MachineError, match=r"cannot load the certificate .*ca\.crt"):
        stranger.repository.head("x")


def test_a_client_certificate_is_shown_to_the_registry_alone(serve, authority, home):
    stub, other = serve(mutual=True), serve(mutual=True)
    folder = home / "certs.d" / stub.address
    folder.mkdir(parents=True)
    ours = authority.issue_cert("client")
    ours.cert_chain_pems[0].write_to_path(folder / "client.cert")
    ours.private_key_pem.write_to_path(folder / "client.key")
    stub.in_turn((404, {}, b""), (307, {"Location": other.url}, b""))
    assert stub.repository.head("x") is None
    with pytest.raises(DownError):
        stub.repository.head("x")
    assert not other.seen


def test_plain_http_works_on_loopback(serve):
    stub = serve("http")
    assert stub.repository.head("x") is None
    stub.to_tls = b""  # it hangs up
    assert stub.repository.head("x") is None
    assert all(map(trust.is_loopback, ["localhost:1", "127.1.2.3", "[::1]:5000"]))
    assert not any(map(trust.is_loopback, ["localhost.example", "127.0.0.1.example", "ghcr.io"]))


@pytest.mark.filterwarnings("ignore:Unverified HTTPS")
@pytest.mark.parametrize(("scheme", "cause"), [("http", "speak HTTPS"), ("https", "not trusted")])
def test_elsewhere_only_the_daemons_list_allows_less(
    stranger, serve, far, docker_says, scheme, cause
):
    stub = serve(scheme)
    docker_says["InsecureRegistryCIDRs"] = ["127.0.0.0/8", "::1/128"]
    with pytest.raises(DownError, match=cause):
        stub.repository.head("x")
    assert not stub.seen
    docker_says["IndexConfigs"] = {stub.address: {"Secure": False}}
    assert stub.repository.head("x") is None


def test_the_daemons_list_may_name_a_network(docker_says):
    docker_says["InsecureRegistryCIDRs"] = ["192.0.2.0/25"]
    assert trust.is_listed_insecure("192.0.2.1:5000")
    assert not trust.is_listed_insecure("192.0.2.200")


def test_a_tls_registry_cannot_send_us_to_plain_http(serve, far, log_in):
    stub, plain = serve(), serve("http")
    log_in(stub.address, "s3cret")
    stub.in_turn((307, {"Location": plain.url}, b""))
    for ping in [stub.ping, (401, {"WWW-Authenticate": f'Bearer realm="{plain.url}"'}, b"")]:
        stub.ping = ping
        with pytest.raises(DownError, match="over plain HTTP"):
            stub.repository.blob(Descriptor.of(b"", ""))
    assert not plain.seen


def test_a_proxy_is_used_but_not_for_loopback(serve, monkeypatch, far, docker_says):
    stub, proxy = serve("http"), serve("http")
    docker_says["IndexConfigs"] = {stub.address: {"Secure": False}}
    proxy.in_turn((200, {}, b""), (404, {}, b""))
    monkeypatch.setenv("http_proxy", proxy.url)
    assert stub.repository.head("x") is None
    assert [each.path for each in proxy.seen] == [
        f"{stub.url}/v2/",
        f"{stub.url}/v2/a/b/manifests/x",
    ]
    monkeypatch.setattr(trust, "is_loopback", lambda host: True)
    assert stub.repository.head("x") is None and len(proxy.seen) == 2
