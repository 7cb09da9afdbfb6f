"""Authenticate requests to a registry, with a password or with a token from its token server."""

import math
import re
import threading
from collections.abc import Iterable
from dataclasses import replace
from time import monotonic
from urllib.parse import urlencode, urljoin

import requests

from kmatrix.errors import DeniedError, DownError
from kmatrix.registry import credentials
from kmatrix.registry.challenge import Challenge
from kmatrix.registry.credentials import Credentials
from kmatrix.registry.endpoint import Endpoint, Request
from kmatrix.registry.manifest import json_object
from kmatrix.registry.transport import chunks, origin

_TOKEN_SECONDS = 60  # a token's lifetime, unless the token server gives one


class Session:
    """An authenticated connection to one repository of a registry. Threads may share one."""

    def __init__(self, host: str, name: str, scope: str) -> None:
        self._host = host
        self._name = name
        self._scopes = [scope]
        self._lock = threading.RLock()
        self._endpoint: Endpoint | None = None
        self._challenge: Challenge | None = None
        self._credentials: Credentials | None = None
        self._credentials_note = ""  # for messages; empty until we have looked for credentials
        self._authorization = ""
        self._renew_at = 0.0

    @property
    def endpoint(self) -> Endpoint:
        """The registry's endpoint, which the first use finds with a request."""
        with self._lock:
            if not self._endpoint:
                self._endpoint, header = Endpoint.find(self._host)
                self._challenge = Challenge.parse(header)
            return self._endpoint

    def send(self, request: Request) -> requests.Response:
        """Send a request, and once more if the registry asks for new authorization.

        A challenge from any other host is ignored. A final 401 or 403 raises DeniedError.
        """
        endpoint = self.endpoint
        request = replace(request, url=urljoin(endpoint.url, request.url))
        used = self._current_authorization() if endpoint.is_own(request.url) else ""
        response = endpoint.send(replace(request, authorization=used))
        challenge = Challenge.parse(response.headers.get("WWW-Authenticate", ""))
        is_own = endpoint.is_own(request.url) and endpoint.is_own(response.url)
        if response.status_code == 401 and challenge and is_own:
            response.close()
            self._accept_challenge(challenge, refused=used)
            response = endpoint.send(replace(request, authorization=self._current_authorization()))
        if response.status_code in (401, 403):
            raise self._denied(response)
        return response

    def _accept_challenge(self, challenge: Challenge, refused: str) -> None:
        """Add a challenge's scopes, and expire the authorization that the registry refused."""
        with self._lock:
            self._challenge = challenge
            new_scopes = [scope for scope in challenge.scopes if scope not in self._scopes]
            self._scopes += new_scopes
            # If the authorization is no longer the refused one, another thread has renewed it.
            if new_scopes or self._authorization == refused:
                self._renew_at = 0

    def _current_authorization(self) -> str:
        """Return the Authorization header, renewed if it is about to expire."""
        with self._lock:
            if self._challenge and monotonic() >= self._renew_at:
                self._authorization, lifetime = self._authenticate(self._challenge)
                self._renew_at = monotonic() + lifetime * 0.8
            return self._authorization

    def _authenticate(self, challenge: Challenge) -> tuple[str, float]:
        """Return an Authorization header that meets a challenge, and its lifetime in seconds."""
        login = self._find_credentials()
        if challenge.scheme == "basic":
            return _basic(login), math.inf
        if login.registry_token:
            return self._bearer(login.registry_token), math.inf
        response = self.endpoint.send(self._token_request(challenge, login))
        realm = origin(challenge.realm)[1]
        if response.status_code in (400, 401, 403):
            raise self._denied(response)
        if response.status_code != 200:
            raise DownError(f"{realm} gave no token: {self.endpoint.read_status(response)}")
        reply = json_object(b"".join(chunks(response, 1 << 20)), f"the token from {realm}")
        lifetime = reply.get("expires_in")
        if not (isinstance(lifetime, int | float) and lifetime > 0):
            lifetime = _TOKEN_SECONDS
        return self._bearer(reply.get("token") or reply.get("access_token")), lifetime

    def _bearer(self, token: object) -> str:
        """Return the Authorization header for a token, and keep the token out of messages."""
        if not (isinstance(token, str) and re.fullmatch(r"[!-~]+", token)):
            raise DownError(f"the token for {self._host} is missing or malformed")
        self.endpoint.secrets.add(token)
        return f"Bearer {token}"

    def _token_request(self, challenge: Challenge, login: Credentials) -> Request:
        """Return the request for a bearer token: OAuth2 for an identity token, or else a GET."""
        fields = []
        if "service" in challenge.parameters:
            fields.append(("service", challenge.parameters["service"]))
        if login.identity_token:
            fields += [
                ("scope", " ".join(self._scopes)),
                ("client_id", "kmatrix"),
                ("grant_type", "refresh_token"),
                ("refresh_token", login.identity_token),
            ]
            headers = {"Content-Type": "application/x-www-form-urlencoded"}
            body = urlencode(fields).encode()
            return Request("POST", challenge.realm, headers, body, is_private=True)
        fields += [("scope", scope) for scope in self._scopes]
        return Request("GET", with_query(challenge.realm, fields), authorization=_basic(login))

    def _find_credentials(self) -> Credentials:
        """Look up the credentials once. If there are none, return empty ones.

        Credentials that cannot be read are no error yet, since a public repository needs none.
        """
        if not self._credentials_note:
            try:
                self._credentials = credentials.find(self._host)
            except DeniedError as error:
                self._credentials_note = f"with no login, since {error.message}"
            else:
                self._credentials_note = "with no login"
            if self._credentials:
                self._credentials_note = f"to the login from {self._credentials.origin}"
                self.endpoint.secrets.update(self._credentials.secrets)
        return self._credentials or Credentials("")

    def _denied(self, response: requests.Response) -> DeniedError:
        """Return the error for a refusal, saying who refused and which credentials were used."""
        status = self.endpoint.read_status(response)
        if not self.endpoint.is_own(response.url):
            status += f" from {origin(response.url)[1]}"
        note = f" {self._credentials_note}" if self._credentials_note else ""
        hint = f"`docker login {self._host}`; some registries also deny a name that does not exist"
        return DeniedError(f"access to {self._name} is denied{note}: {status}", hint=hint)


def _basic(login: Credentials) -> str:
    return f"Basic {login.basic}" if login.basic else ""


def with_query(url: str, fields: Iterable[tuple[str, str]]) -> str:
    """Return a URL with these fields added to any query that it has."""
    separator = "&" if "?" in url else "?"
    return f"{url}{separator}{urlencode(list(fields))}"
