"""One HTTP exchange: TLS, proxies, and faults put into words that hold no URL."""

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
from kmatrix.once import Once
from kmatrix.registry import trust
from kmatrix.registry.retry import TransientError

_SECONDS = (15, 120)  # to connect, and for each read
_BLOCK = 1 << 18
_FAULTS = (requests.RequestException, urllib3.exceptions.HTTPError)


class UntrustedError(DownError):
    """The certificate did not verify."""


class NotTlsError(DownError):
    """The other side speaks plain HTTP."""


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
    """Scheme and host, as requests will read them, without a default port."""
    try:
        parts = urllib3.util.parse_url(url)
    except ValueError:
        return "", ""
    is_default = parts.port in (None, {"https": 443, "http": 80}.get(parts.scheme or ""))
    return parts.scheme or "", (parts.host or "") + ("" if is_default else f":{parts.port}")


class _Adapter(HTTPAdapter):
    def __init__(self, tls: ssl.SSLContext) -> None:
        super().__init__(pool_maxsize=32)
        self._tls = tls

    def build_connection_pool_key_attributes(self, request: Any, *_: Any, **__: Any) -> Any:
        host, _pool = super().build_connection_pool_key_attributes(request, True)
        return host, {"ssl_context": self._tls, "cert_reqs": self._tls.verify_mode}

    def cert_verify(self, *_: Any, **__: Any) -> None:
        """The context has all that is trusted."""


class Transport:
    """No requests.Session: it would add .netrc's logins and cookies, and follow redirects."""

    def __init__(self, registry: str, *, verify: bool = True) -> None:
        self._registry, self._verify = registry, verify
        self._adapters = Once()

    def send(
        self, method: str, url: str, headers: Mapping[str, str], body: Body = b""
    ) -> requests.Response:
        process.check_interrupt()
        scheme, host = origin(url)
        is_own = origin(f"{scheme}://{self._registry}") == (scheme, host)
        adapter = self._adapters((scheme, is_own), lambda: self._adapter(scheme, is_own))
        headers = {"User-Agent": "kmatrix", "Accept-Encoding": "identity", **headers}
        with faults(host):
            data = body or b""  # an empty stream would be sent with no Content-Length
            # With an `auth`, a user and password in the URL are not made into a header.
            request = requests.Request(method, url, headers, data=data, auth=lambda each: each)
            proxies = {} if trust.is_loopback(host) else requests.utils.get_environ_proxies(url)
            return adapter.send(request.prepare(), stream=True, timeout=_SECONDS, proxies=proxies)

    def _adapter(self, scheme: str, is_own: bool) -> HTTPAdapter:
        if scheme == "http":
            return HTTPAdapter(pool_maxsize=32)
        verify = self._verify or not is_own
        return _Adapter(trust.context(self._registry, is_own=is_own, verify=verify))


def chunks(response: requests.Response, limit: int) -> Iterator[bytes]:
    host, size = origin(response.url)[1], 0
    with response, faults(host):
        for chunk in response.iter_content(_BLOCK):
            process.check_interrupt()
            if (size := size + len(chunk)) > limit:
                raise DownError(f"{host} sent more than the {limit} bytes that were expected")
            yield chunk


@contextmanager
def faults(host: str) -> Iterator[None]:
    """requests' own messages hold the URL, whose query may be a signature."""
    try:
        yield
    except _FAULTS as error:
        raise _explain(host, error) from None


def _explain(host: str, error: BaseException) -> Exception:
    chain = [error]
    while (cause := chain[-1].__cause__ or chain[-1].__context__) and cause not in chain:
        chain.append(cause)
    found = next((each for each in reversed(chain) if not isinstance(each, _FAULTS)), chain[-1])
    if isinstance(found, ssl.SSLCertVerificationError):
        hint = f"put its CA in /etc/docker/certs.d/{host}/ca.crt, or name it in SSL_CERT_FILE"
        message = f"the certificate of {host} is not trusted: {found.verify_message}"
        return UntrustedError(message, hint=hint)
    if getattr(found, "reason", None) in ("WRONG_VERSION_NUMBER", "RECORD_LAYER_FAILURE"):
        hint = "plain HTTP is for loopback and the daemon's `insecure-registries`"
        return NotTlsError(f"{host} does not speak HTTPS", hint=hint)
    cause_text = getattr(found, "strerror", None) or type(found).__name__
    through = " through the proxy" * isinstance(error, requests.exceptions.ProxyError)
    never_connected = any(isinstance(e, urllib3.exceptions.ConnectTimeoutError) for e in chain)
    is_slow = isinstance(found, TimeoutError)
    message = f"{host} cannot be reached{through}: {'no answer' if is_slow else cause_text}"
    return TransientError(message, tries=2 if is_slow else 3 if never_connected else None)
