"""Where a registry answers, and requests that follow its redirects without our credentials."""

import contextlib
import json
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from urllib.parse import urljoin

import requests

from kmatrix.errors import DownError
from kmatrix.registry import trust
from kmatrix.registry.reference import HUB
from kmatrix.registry.retry import TransientError, parse_retry_after
from kmatrix.registry.transport import Body, NotTlsError, Transport, UntrustedError, chunks, origin

_REDIRECTS = 10


@dataclass(frozen=True)
class Request:
    method: str
    url: str
    headers: Mapping[str, str] = field(default_factory=dict)
    body: Body = field(default=b"", repr=False)
    authorization: str = field(default="", repr=False)
    is_private: bool = False  # the body holds a credential


@dataclass(frozen=True)
class Endpoint:
    url: str
    wire: Transport
    secrets: set[str] = field(default_factory=set, repr=False)  # to strike from what it says

    @classmethod
    def find(cls, host: str) -> tuple["Endpoint", str]:
        """HTTPS, unless that fails where Docker allows less. With it, the registry's challenge."""
        address = "registry-1.docker.io" if host == HUB else host
        secure = cls(f"https://{address}", Transport(host))
        plain = replace(secure, url=f"http://{address}")
        try:
            return secure, secure._ping()
        except UntrustedError:
            if not trust.is_listed_insecure(host):
                raise
            lesser = replace(secure, wire=Transport(host, verify=False))
        except NotTlsError:
            if not _may_be_plain(host):
                raise
            lesser = plain
        except TransientError as error:
            # A plain registry may hang up on TLS, or be on port 80 with 443 closed.
            if not error.answered and _may_be_plain(host):
                with contextlib.suppress(TransientError, DownError):
                    return plain, plain._ping()
            raise
        return lesser, lesser._ping()

    @property
    def host(self) -> str:
        return origin(self.url)[1]

    def is_own(self, url: str) -> bool:
        return origin(url) == origin(self.url)

    def _ping(self) -> str:
        response = self.send(Request("GET", f"{self.url}/v2/"))
        said = self.complaint(response)
        if response.status_code not in (200, 401, 403):
            raise DownError(f"{self.host} does not answer as a registry does: {said}")
        return response.headers.get("WWW-Authenticate", "") if self.is_own(response.url) else ""

    def send(self, request: Request) -> requests.Response:
        """One try. The authorization goes to the request's own host and port, and to no other."""
        url, first = request.url, origin(request.url)
        for _ in range(_REDIRECTS):
            self._check(
                url,
                has_secret=bool(request.authorization or request.is_private)
                and origin(url) == first,
            )
            headers = dict(request.headers)
            if request.authorization and origin(url) == first:
                headers["Authorization"] = request.authorization
            response = self.wire.send(request.method, url, headers, request.body)
            status, target = response.status_code, response.headers.get("Location")
            if status in (408, 429) or (status >= 500 and status != 501):
                wait = parse_retry_after(response.headers.get("Retry-After", ""))
                said = f"{origin(url)[1]} answered {self.complaint(response)}"
                raise TransientError(said, wait=wait, answered=True)
            reads = request.method in ("GET", "HEAD")
            if not (target and status in ((301, 302, 303, 307, 308) if reads else (307, 308))):
                return response
            response.close()
            url = self.resolve(response, target)
            if request.is_private and origin(url) != first:
                raise DownError(f"{first[1]} sends our login on to {origin(url)[1]}")
        raise DownError(f"{self.host} redirects in a circle")

    def resolve(self, response: requests.Response, target: str) -> str:
        """A Location or a Link, which may be relative."""
        try:
            return urljoin(response.url, target)
        except ValueError:
            raise DownError(f"{self.host} points to something that is not a URL") from None

    def _check(self, url: str, *, has_secret: bool) -> None:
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

    def complaint(self, response: requests.Response) -> str:
        """Read an answer to its end: the status, and any errors in the API's form."""
        said = ""
        with contextlib.suppress(DownError, TransientError, ValueError, LookupError, TypeError):
            errors = json.loads(b"".join(chunks(response, 1 << 16)))["errors"]
            said = "; ".join(f"{each['code']}: {each['message']}" for each in errors)
        for secret in sorted(self.secrets.copy(), key=len, reverse=True):
            said = said.replace(secret, "***")
        said = "".join(each if each.isprintable() else " " for each in said[:300])
        return f"HTTP {response.status_code}" + (f" ({said})" if said else "")


def _may_be_plain(host: str) -> bool:
    return trust.is_loopback(host) or trust.is_listed_insecure(host)
