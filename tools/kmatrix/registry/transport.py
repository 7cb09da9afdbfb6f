"""Send one HTTP request, with Docker's TLS settings and the environment's proxies.

Faults become errors whose messages hold no URL, because a URL's query may be a signature.
"""

import ssl
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import requests
import urllib3
from requests.adapters import HTTPAdapter

from kmatrix.errors import DownError
from kmatrix.host import process
from kmatrix.host.retry import TransientError
from kmatrix.once import Once
from kmatrix.registry import trust

_SECONDS = (15, 120)  # to connect, and for each read
_BLOCK = 1 << 18
_FAULTS = (requests.RequestException, urllib3.exceptions.HTTPError)


class UntrustedError(DownError):
    """The server's certificate did not verify."""


class NotTlsError(DownError):
    """The server replied to a TLS handshake in plain HTTP."""


@dataclass(frozen=True)
class FilePart:
    """A request's body that is read from a file as it is sent, and can be sent again."""

    path: Path
    start: int
    size: int

    def __len__(self) -> int:
        return self.size

    def __iter__(self) -> Iterator[bytes]:
        with self.path.open("rb") as file:
            file.seek(self.start)
            for done in range(0, self.size, _BLOCK):
                process.check_interrupt()
                yield file.read(min(_BLOCK, self.size - done))


Body = bytes | FilePart


def origin(url: str) -> tuple[str, str]:
    """Return a URL's scheme and host as requests will read them, without a default port."""
    try:
        parts = urllib3.util.parse_url(url)
    except ValueError:
        return "", ""
    scheme, host = parts.scheme or "", parts.host or ""
    default_port = {"https": 443, "http": 80}.get(scheme)
    if parts.port not in (None, default_port):
        host += f":{parts.port}"
    return scheme, host


class _TlsContextAdapter(HTTPAdapter):
    """An adapter that uses our SSL context in place of requests' own TLS settings."""

    def __init__(self, tls: ssl.SSLContext) -> None:
        super().__init__(pool_maxsize=32)
        self._tls = tls

    def build_connection_pool_key_attributes(self, request: Any, *_: Any, **__: Any) -> Any:
        host, _pool = super().build_connection_pool_key_attributes(request, True)
        return host, {"ssl_context": self._tls, "cert_reqs": self._tls.verify_mode}

    def cert_verify(self, *_: Any, **__: Any) -> None:
        """Do nothing: the SSL context already holds every trusted certificate."""


class Transport:
    """The connection pools for one registry and for the hosts that it redirects to.

    It uses no requests.Session, which would add .netrc's logins and cookies, and follow redirects.
    """

    def __init__(self, registry: str, *, verify: bool = True) -> None:
        self._registry = registry
        self._verify = verify
        self._adapters = Once()

    def send(
        self, method: str, url: str, headers: Mapping[str, str], body: Body = b""
    ) -> requests.Response:
        """Send one request, and return the response with its body unread."""
        process.check_interrupt()
        scheme, host = origin(url)
        is_own = origin(f"{scheme}://{self._registry}") == (scheme, host)
        adapter = self._adapters((scheme, is_own), lambda: self._adapter(scheme, is_own))
        headers = {"User-Agent": "kmatrix", "Accept-Encoding": "identity", **headers}
        with faults(host):
            data = body or b""  # an empty stream would be sent with no Content-Length
            # With an `auth`, a user and password in the URL are not made into a header.
            request = requests.Request(method, url, headers, data=data, auth=lambda same: same)
            proxies = {} if trust.is_loopback(host) else requests.utils.get_environ_proxies(url)
            return adapter.send(request.prepare(), stream=True, timeout=_SECONDS, proxies=proxies)

    def _adapter(self, scheme: str, is_own: bool) -> HTTPAdapter:
        if scheme == "http":
            return HTTPAdapter(pool_maxsize=32)
        verify = self._verify or not is_own  # only the registry itself can be listed as insecure
        return _TlsContextAdapter(trust.context(self._registry, is_own=is_own, verify=verify))


def chunks(response: requests.Response, limit: int) -> Iterator[bytes]:
    """Yield a response's body and close it. Raise DownError if it exceeds `limit` bytes."""
    host = origin(response.url)[1]
    size = 0
    with response, faults(host):
        for chunk in response.iter_content(_BLOCK):
            process.check_interrupt()
            size += len(chunk)
            if size > limit:
                raise DownError(f"{host} sent more than the {limit} bytes that were expected")
            yield chunk


@contextmanager
def faults(host: str) -> Iterator[None]:
    """Replace the exceptions of requests and urllib3, which quote the URL, with ours."""
    try:
        yield
    except _FAULTS as error:
        raise _explain(host, error) from None


def _causes(error: BaseException) -> list[BaseException]:
    """Return an exception and the chain of its causes, outermost first."""
    chain = [error]
    while True:
        cause = chain[-1].__cause__ or chain[-1].__context__
        if not cause or cause in chain:
            return chain
        chain.append(cause)


def _explain(host: str, error: BaseException) -> Exception:
    """Return our error for a network fault, chosen by its innermost cause."""
    chain = _causes(error)
    root = next((cause for cause in reversed(chain) if not isinstance(cause, _FAULTS)), chain[-1])
    if isinstance(root, ssl.SSLCertVerificationError):
        hint = f"put its CA in /etc/docker/certs.d/{host}/ca.crt, or name it in SSL_CERT_FILE"
        message = f"the certificate of {host} is not trusted: {root.verify_message}"
        return UntrustedError(message, hint=hint)
    if getattr(root, "reason", None) in ("WRONG_VERSION_NUMBER", "RECORD_LAYER_FAILURE"):
        hint = "plain HTTP is for loopback and the daemon's `insecure-registries`"
        return NotTlsError(f"{host} does not speak HTTPS", hint=hint)
    message = f"{host} cannot be reached"
    if isinstance(error, requests.exceptions.ProxyError):
        message += " through the proxy"
    # Timeouts are slow, and a host that takes no connection is unlikely to recover soon.
    # So both get fewer tries than a connection that broke.
    if isinstance(root, TimeoutError):
        return TransientError(f"{message}: no answer", tries=2)
    reason = getattr(root, "strerror", None) or type(root).__name__
    never_connected = any(
        isinstance(cause, urllib3.exceptions.ConnectTimeoutError) for cause in chain
    )
    return TransientError(f"{message}: {reason}", tries=3 if never_connected else None)
