"""Requests to one registry, logged in as it asks: by password, or by a token from its realm."""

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

_TOKEN_SECONDS = 60  # unless the realm says


class Session:
    def __init__(self, host: str, name: str, scope: str) -> None:
        self._host, self._name, self._scopes = host, name, [scope]
        self._guard = threading.RLock()
        self._endpoint: Endpoint | None = None
        self._challenge: Challenge | None = None
        self._login: Credentials | None = None
        self._whose = ""  # for messages; empty until the login is looked for
        self._authorization, self._good_until = "", 0.0

    @property
    def endpoint(self) -> Endpoint:
        with self._guard:
            if not self._endpoint:
                self._endpoint, header = Endpoint.find(self._host)
                self._challenge = Challenge.parse(header)
            return self._endpoint

    def send(self, request: Request) -> requests.Response:
        """One try. Only the registry's own challenge is answered; then 401 and 403 raise."""
        endpoint = self.endpoint
        request = replace(request, url=urljoin(endpoint.url, request.url))
        used = self._current() if endpoint.is_own(request.url) else ""
        response = endpoint.send(replace(request, authorization=used))
        challenge = Challenge.parse(response.headers.get("WWW-Authenticate", ""))
        is_own = endpoint.is_own(request.url) and endpoint.is_own(response.url)
        if response.status_code == 401 and challenge and is_own:
            response.close()
            with self._guard:
                self._challenge = challenge
                self._scopes += (more := [e for e in challenge.scopes if e not in self._scopes])
                if more or self._authorization == used:  # or else another thread has renewed it
                    self._good_until = 0
            response = endpoint.send(replace(request, authorization=self._current()))
        if response.status_code in (401, 403):
            raise self._denied(response)
        return response

    def _current(self) -> str:
        with self._guard:
            if self._challenge and monotonic() >= self._good_until:
                self._authorization, seconds = self._answer(self._challenge)
                self._good_until = monotonic() + seconds * 0.8
            return self._authorization

    def _answer(self, challenge: Challenge) -> tuple[str, float]:
        login = self._find_login()
        if challenge.scheme == "basic":
            return login.basic and f"Basic {login.basic}", math.inf
        if login.registry_token:
            return self._bearer(login.registry_token), math.inf
        response = self.endpoint.send(self._token_request(challenge, login))
        realm = origin(challenge.realm)[1]
        if response.status_code in (400, 401, 403):
            raise self._denied(response)
        if response.status_code != 200:
            raise DownError(f"{realm} gave no token: {self.endpoint.complaint(response)}")
        answer = json_object(b"".join(chunks(response, 1 << 20)), f"the token from {realm}")
        seconds = answer.get("expires_in")
        lasts = seconds if isinstance(seconds, int | float) and seconds > 0 else _TOKEN_SECONDS
        return self._bearer(answer.get("token") or answer.get("access_token")), lasts

    def _bearer(self, token: object) -> str:
        if not (isinstance(token, str) and re.fullmatch(r"[!-~]+", token)):
            raise DownError(f"the token for {self._host} is missing or malformed")
        self.endpoint.secrets.add(token)
        return f"Bearer {token}"

    def _token_request(self, challenge: Challenge, login: Credentials) -> Request:
        fields = [(key, each) for key, each in challenge.parameters.items() if key == "service"]
        if login.identity_token:
            fields += [("scope", " ".join(self._scopes)), ("client_id", "kmatrix")]
            fields += [("grant_type", "refresh_token"), ("refresh_token", login.identity_token)]
            form = {"Content-Type": "application/x-www-form-urlencoded"}
            return Request(
                "POST", challenge.realm, form, urlencode(fields).encode(), is_private=True
            )
        url = with_query(challenge.realm, fields + [("scope", each) for each in self._scopes])
        return Request("GET", url, authorization=login.basic and f"Basic {login.basic}")

    def _find_login(self) -> Credentials:
        """With none to be had, we go on without: what is public can still be read."""
        if not self._whose:
            try:
                self._login = credentials.find(self._host)
            except DeniedError as error:
                self._whose = f"with no login, since {error.message}"
            else:
                found = self._login
                self._whose = f"to the login from {found.origin}" if found else "with no login"
                self.endpoint.secrets.update(found.secrets if found else ())
        return self._login or Credentials("")

    def _denied(self, response: requests.Response) -> DeniedError:
        said, by = self.endpoint.complaint(response), origin(response.url)[1]
        said += "" if self.endpoint.is_own(response.url) else f" from {by}"
        whose = self._whose and f" {self._whose}"
        hint = f"`docker login {self._host}`; some registries also deny a name that does not exist"
        return DeniedError(f"access to {self._name} is denied{whose}: {said}", hint=hint)


def with_query(url: str, fields: Iterable[tuple[str, str]]) -> str:
    return f"{url}{'&' if '?' in url else '?'}{urlencode(list(fields))}"
