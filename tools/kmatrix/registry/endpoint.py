"""Find a registry's URL, and send requests that follow redirects without leaking credentials."""

import contextlib
import json
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from urllib.parse import urljoin

import requests

from kmatrix.errors import DownError
from kmatrix.host.retry import TransientError, is_transient, parse_retry_after
from kmatrix.registry import trust
from kmatrix.registry.reference import HUB
from kmatrix.registry.transport import Body, NotTlsError, Transport, UntrustedError, chunks, origin

_REDIRECTS = 10


@dataclass(frozen=True)
class Request:
    """An HTTP request that can be sent more than once."""

    method: str
    url: str
    headers: Mapping[str, str] = field(default_factory=dict)
    body: Body = field(default=b"", repr=False)
    authorization: str = field(default="", repr=False)
    is_private: bool = False  # the body holds a credential


@dataclass(frozen=True)
class Endpoint:
    """The URL at which a registry responds, with the transport that reaches it."""

    url: str
    transport: Transport
    secrets: set[str] = field(default_factory=set, repr=False)  # masked in its error messages

    @classmethod
    def find(cls, host: str) -> tuple["Endpoint", str]:
        """Return a registry's endpoint and its WWW-Authenticate header.

        The endpoint uses verified HTTPS. Only if that fails, and Docker treats the registry as
        insecure, does it use unverified HTTPS or plain HTTP.
        """
        address = "registry-1.docker.io" if host == HUB else host
        secure = cls(f"https://{address}", Transport(host))
        plain = replace(secure, url=f"http://{address}")
        try:
            return secure, secure._ping()
        except UntrustedError:
            if not trust.is_listed_insecure(host):
                raise
            insecure = replace(secure, transport=Transport(host, verify=False))
        except NotTlsError:
            if not _may_be_plain(host):
                raise
            insecure = plain
        except TransientError as error:
            # A plain registry may hang up on TLS, or be on port 80 with 443 closed.
            if not error.answered and _may_be_plain(host):
                with contextlib.suppress(TransientError, DownError):
                    return plain, plain._ping()
            raise
        return insecure, insecure._ping()

    @property
    def host(self) -> str:
        return origin(self.url)[1]

    def is_own(self, url: str) -> bool:
        """Return whether a URL has the registry's scheme, host and port."""
        return origin(url) == origin(self.url)

    def _ping(self) -> str:
        """Check that a registry responds here, and return its WWW-Authenticate header."""
        response = self.send(Request("GET", f"{self.url}/v2/"))
        status = self.read_status(response)
        if response.status_code not in (200, 401, 403):
            raise DownError(f"{self.host} does not answer as a registry does: {status}")
        # If we were redirected, the challenge is another host's and must not get our credentials.
        return response.headers.get("WWW-Authenticate", "") if self.is_own(response.url) else ""

    def send(self, request: Request) -> requests.Response:
        """Send a request once, follow its redirects, and return the last response.

        The authorization goes to the request's own host and port, and to no other. A status that
        is worth a retry raises TransientError.
        """
        url = request.url
        first_origin = origin(url)
        has_secret = bool(request.authorization or request.is_private)
        # The other redirects would turn a write into a GET.
        redirects = (301, 302, 303, 307, 308) if request.method in ("GET", "HEAD") else (307, 308)
        for _ in range(_REDIRECTS):
            is_first_origin = origin(url) == first_origin
            self._check_url(url, has_secret=has_secret and is_first_origin)
            headers = dict(request.headers)
            if request.authorization and is_first_origin:
                headers["Authorization"] = request.authorization
            response = self.transport.send(request.method, url, headers, request.body)
            status = response.status_code
            if is_transient(status):
                wait = parse_retry_after(response.headers.get("Retry-After", ""))
                message = f"{origin(url)[1]} answered {self.read_status(response)}"
                raise TransientError(message, wait=wait, answered=True)
            location = response.headers.get("Location")
            if not location or status not in redirects:
                return response
            response.close()
            url = self.resolve(response, location)
            if request.is_private and origin(url) != first_origin:
                raise DownError(f"{first_origin[1]} sends our login on to {origin(url)[1]}")
        raise DownError(f"{self.host} redirects in a circle")

    def resolve(self, response: requests.Response, target: str) -> str:
        """Return the absolute URL of a response's Location or Link, which may be relative."""
        try:
            return urljoin(response.url, target)
        except ValueError:
            raise DownError(f"{self.host} points to something that is not a URL") from None

    def _check_url(self, url: str, *, has_secret: bool) -> None:
        """Refuse a URL that is not HTTP, or that is plain HTTP where that is unsafe."""
        scheme, host = origin(url)
        if scheme not in ("http", "https") or not host:
            raise DownError(f"{self.host} points to something that is not an HTTP URL")
        if scheme == "https" or self.is_own(url):
            return
        if self.url.startswith("http:") and not has_secret:
            return
        if not (_may_be_plain(self.host) and _may_be_plain(host)):
            hint = "plain HTTP is for loopback and the daemon's `insecure-registries`"
            raise DownError(f"{self.host} points to {host} over plain HTTP", hint=hint)

    def read_status(self, response: requests.Response) -> str:
        """Consume a response, and return its status and the registry's errors as safe text."""
        details = ""
        # The body is optional, and a proxy may have written it in any form.
        with contextlib.suppress(DownError, TransientError, ValueError, LookupError, TypeError):
            errors = json.loads(b"".join(chunks(response, 1 << 16)))["errors"]
            details = "; ".join(f"{error['code']}: {error['message']}" for error in errors)
        # Longest first, since one secret may contain another. Other threads add to the set.
        for secret in sorted(self.secrets.copy(), key=len, reverse=True):
            details = details.replace(secret, "***")
        details = "".join(char if char.isprintable() else " " for char in details[:300])
        status = f"HTTP {response.status_code}"
        return f"{status} ({details})" if details else status


def _may_be_plain(host: str) -> bool:
    """Return whether Docker would talk to this host over plain HTTP."""
    return trust.is_loopback(host) or trust.is_listed_insecure(host)
