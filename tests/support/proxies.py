"""A proxy for a real registry, which cuts, refuses or rewrites requests as hosted ones do."""

import contextlib
import http.client
import http.server
import socket
import threading
from dataclasses import dataclass, field

from tests.support.servers import free_port


@dataclass
class Exchange:
    """One request. A rule deals with it by calling one of `forward` and `cut`, or neither."""

    method: str
    path: str
    headers: dict
    body: bytes
    registry_port: int

    def forward(self):
        """Return the registry's answer as (status, headers, body)."""
        connection = http.client.HTTPConnection("127.0.0.1", self.registry_port)
        with contextlib.closing(connection):
            connection.request(self.method, self.path, self.body, self.headers)
            answer = connection.getresponse()
            headers = {k: v for k, v in answer.getheaders() if k != "Transfer-Encoding"}
            return answer.status, headers, answer.read()

    def cut(self, size):
        """Give the registry only this much of the body, and wait until it has dealt with that."""
        connection = http.client.HTTPConnection("127.0.0.1", self.registry_port)
        with contextlib.closing(connection):
            headers = self.headers | {"Content-Length": str(len(self.body))}
            connection.request(self.method, self.path, self.body[:size], headers)
            connection.sock.shutdown(socket.SHUT_WR)
            with contextlib.suppress(OSError, http.client.HTTPException):
                connection.getresponse().read()


@dataclass
class Proxy:
    """A running proxy. Its `rule(exchange)` returns (status, headers, body), or None to hang up."""

    port: int = field(default_factory=free_port)
    rule: object = Exchange.forward
    seen: list = field(default_factory=list)

    @property
    def address(self):
        return f"127.0.0.1:{self.port}"

    def sizes(self, method):
        """Return the size of the body of each request with this method so far."""
        return [len(request.body) for request in self.seen if request.method == method]


def cutting_above(size):
    """Return a rule that cuts any request at `size` bytes, as a time limit on a slow line does."""
    return lambda exchange: exchange.cut(size) if len(exchange.body) > size else exchange.forward()


def _read_body(request):
    """Return a request's body, whether or not it comes in chunks."""
    if request.headers["Transfer-Encoding"] != "chunked":
        return request.rfile.read(int(request.headers["Content-Length"] or 0))
    pieces = []
    while size := int(request.rfile.readline().strip() or "0", 16):
        pieces.append(request.rfile.read(size))
        request.rfile.readline()
    request.rfile.readline()
    return b"".join(pieces)


@contextlib.contextmanager
def proxy(registry_port):
    """Run a proxy for a registry that speaks plain HTTP, and yield its `Proxy`.

    The registry's URLs lead back to the proxy, since `Host` is passed on.
    """
    made = Proxy()

    class Handler(http.server.BaseHTTPRequestHandler):
        def relay(self):
            names = set(self.headers) - {"Transfer-Encoding"}
            headers = {name: ", ".join(self.headers.get_all(name)) for name in names}
            exchange = Exchange(self.command, self.path, headers, _read_body(self), registry_port)
            made.seen.append(exchange)
            answer = made.rule(exchange)
            if answer:
                status, headers, body = answer
                self.send_response_only(status)
                for name, value in {"Content-Length": len(body), **headers}.items():
                    self.send_header(name, value)
                self.end_headers()
                self.wfile.write(body)

        do_GET = do_HEAD = do_POST = do_PUT = do_PATCH = do_DELETE = relay

        def handle(self):
            with contextlib.suppress(OSError):
                if self.rfile.peek(1).startswith(b"\x16"):  # clients try TLS first
                    self.wfile.write(b"HTTP/1.0 400 Bad Request\r\n\r\n")
                else:
                    super().handle()

        def log_message(self, *_):
            pass

    with http.server.ThreadingHTTPServer(("127.0.0.1", made.port), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        try:
            yield made
        finally:
            server.shutdown()
