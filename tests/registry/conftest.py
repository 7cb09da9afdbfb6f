"""Small servers that answer as a test tells them, for what a sound registry never does."""

import base64
import contextlib
import http.server
import json
import ssl
import threading
from dataclasses import dataclass, field

import pytest
import trustme

from kmatrix.host import retry
from kmatrix.registry import Repository, trust


@dataclass
class ReceivedRequest:
    method: str
    path: str
    headers: dict
    body: bytes


@dataclass
class Stub:
    """A fake registry. `answer(request)` gives (status, headers, body), or None to hang up."""

    scheme: str
    port: int = 0
    answer: object = lambda seen: (404, {}, b"")
    ping: tuple = (200, {}, b"{}")  # the answer to /v2/
    to_tls: bytes = b"HTTP/1.0 400 Bad Request\r\n\r\n"  # a plain port's answer to a TLS handshake
    seen: list = field(default_factory=list)

    @property
    def address(self):
        return f"127.0.0.1:{self.port}"

    @property
    def url(self):
        return f"{self.scheme}://{self.address}"

    @property
    def repository(self):
        return Repository.open(f"{self.address}/a/b")

    @property
    def asked(self):
        """The requests that it has received, without the pings."""
        return [each for each in self.seen if each.path != "/v2/"]

    def in_turn(self, *answers):
        """Give these answers in order, and then repeat the last."""
        self.answer = lambda seen: answers[min(len(self.asked), len(answers)) - 1]


def _handler(stub):
    class Handler(http.server.BaseHTTPRequestHandler):
        def respond(self):
            body = self.rfile.read(int(self.headers["Content-Length"] or 0))
            seen = ReceivedRequest(self.command, self.path, dict(self.headers), body)
            stub.seen.append(seen)
            answer = stub.ping if self.path == "/v2/" else stub.answer(seen)
            if not answer:
                return
            status, headers, content = answer
            content = content if isinstance(content, bytes) else json.dumps(content).encode()
            self.send_response(status)
            for name, value in {"Content-Length": len(content), **headers}.items():
                self.send_header(name, value)
            self.end_headers()
            self.wfile.write(b"" if self.command == "HEAD" else content)

        do_GET = do_HEAD = do_PUT = do_POST = respond

        def handle(self):
            with contextlib.suppress(OSError):
                if self.rfile.peek(1).startswith(b"\x16"):  # TLS, to a plain port
                    self.wfile.write(stub.to_tls)
                else:
                    super().handle()

        def log_message(self, *_):
            pass

    return Handler


@pytest.fixture(scope="session")
def authority():
    return trustme.CA()


@pytest.fixture(autouse=True)
def home(tmp_path, monkeypatch, authority):
    """Docker's folder, with no login; and only the stubs' CA is trusted."""
    folder = tmp_path / "docker"
    folder.mkdir()
    authority.cert_pem.write_to_path(tmp_path / "ca.pem")
    for name in ("REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE", "SSL_CERT_DIR", "DOCKER_AUTH_CONFIG"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "ca.pem"))
    monkeypatch.setenv("DOCKER_CONFIG", str(folder))
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path / "xdg"))
    return folder


@pytest.fixture(autouse=True)
def waits(monkeypatch):
    """The pauses between tries, which are noted and not taken."""
    noted = []
    monkeypatch.setattr(retry, "pause", noted.append)
    return noted


@pytest.fixture(autouse=True)
def docker_says(monkeypatch):
    """The daemon's settings for registries."""
    settings = {}
    monkeypatch.setattr(trust, "daemon_settings", lambda: settings)
    return settings


@pytest.fixture
def log_in(home):
    """A function that stores a login as `docker login` does, and returns its base64 form."""

    def write(address, password, user="someone"):
        auth = base64.b64encode(f"{user}:{password}".encode()).decode()
        (home / "config.json").write_text(json.dumps({"auths": {address: {"auth": auth}}}))
        return auth

    return write


@pytest.fixture
def serve(authority):
    """A function that starts a Stub on loopback. With `mutual`, it wants a client certificate."""
    with contextlib.ExitStack() as stack:

        def start(scheme="https", *, mutual=False):
            stub = Stub(scheme)
            server = http.server.ThreadingHTTPServer(("127.0.0.1", 0), _handler(stub))
            stub.port = stack.enter_context(server).server_address[1]
            if scheme == "https":
                tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
                authority.issue_cert("127.0.0.1").configure_cert(tls)
                authority.configure_trust(tls)
                tls.verify_mode = ssl.CERT_REQUIRED if mutual else ssl.CERT_NONE
                server.socket = tls.wrap_socket(server.socket, server_side=True)
            threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
            stack.callback(server.shutdown)
            return stub

        yield start


@pytest.fixture
def real(secure, log_in, monkeypatch):
    """The real registry, with its login stored and its CA trusted."""
    log_in(secure.address, secure.password, secure.user)
    monkeypatch.setenv("SSL_CERT_FILE", str(secure.ca))
    return secure
