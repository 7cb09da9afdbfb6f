"""Chunked uploads to a real registry, behind a relay that plays hosted registries' limits."""

import os
import uuid

import pytest

from kmatrix.errors import DownError, MachineError
from kmatrix.host import retry
from kmatrix.registry import Repository, upload
from tests.support import proxies
from tests.support.registries import secure_registry

CHUNK = 16_000
SIZE = 10 * CHUNK + 123


@pytest.fixture(autouse=True)
def small_chunks(monkeypatch):
    monkeypatch.setattr(upload, "LARGEST_CHUNK", CHUNK)
    monkeypatch.setattr(upload, "SMALLEST_CHUNK", CHUNK // 16)


@pytest.fixture(scope="module")
def plain(tmp_path_factory):
    with secure_registry(tmp_path_factory.mktemp("plain"), tls=False, auth={}) as registry:
        yield registry


@pytest.fixture
def relay(plain):
    with proxies.proxy(plain.port) as running:
        yield running


@pytest.fixture
def send(relay, plain, tmp_path):
    """Upload a new file through the relay, and check that the registry has exactly its bytes."""
    name = uuid.uuid4().hex
    repository = Repository.open(f"{relay.address}/{name}", push=True)

    def send(size=SIZE):
        relay.seen.clear()
        content = os.urandom(size)
        (tmp_path / "blob").write_bytes(content)
        blob = repository.put_blob(tmp_path / "blob", "application/zip")
        assert Repository.open(f"{plain.address}/{name}").blob(blob) == content

    return send


def is_patch(relay, exchange, *numbers):
    """Whether the request is a PATCH, and one of these by count from 1."""
    return exchange.method == "PATCH" and len(relay.sizes("PATCH")) in numbers


def test_a_large_blob_goes_in_chunks_and_a_small_one_in_one_request(relay, send):
    send()
    assert (relay.sizes("PATCH"), relay.sizes("PUT")) == ([CHUNK] * 10 + [123], [0])
    ranges = [each.headers["Content-Range"] for each in relay.seen if each.method == "PATCH"]
    assert ranges[:2] == ["0-15999", "16000-31999"]
    send(CHUNK)
    assert (relay.sizes("PATCH"), relay.sizes("PUT")) == ([], [CHUNK])


@pytest.mark.parametrize("size", [2 * CHUNK, CHUNK])
def test_chunks_shrink_until_the_relay_no_longer_cuts_them(relay, send, size):
    relay.rule = proxies.cutting_above(CHUNK // 3)
    send(size)
    assert relay.sizes("PATCH")[-2] == CHUNK // 4


@pytest.mark.parametrize("has_status", [True, False])
def test_more_faults_than_tries_cost_only_the_broken_chunks(relay, send, has_status):
    broken = range(2, 2 * retry.TRIES + 4, 2)

    def rule(exchange):
        if exchange.method == "GET" and "/uploads/" in exchange.path and not has_status:
            return 404, {}, b""
        return None if is_patch(relay, exchange, *broken) else exchange.forward()

    relay.rule = rule
    send()
    assert len(relay.sizes("POST")) == 1
    assert sum(relay.sizes("PATCH")) == SIZE + len(broken) * CHUNK


def test_an_upload_goes_on_from_the_byte_that_the_registry_reports(relay, send):
    """The relay stands for a registry that keeps a part of a chunk, as the specification allows."""
    kept = {}

    def rule(exchange):
        if is_patch(relay, exchange, 3):
            exchange.body, exchange.headers["Content-Length"] = exchange.body[:100], "100"
            del exchange.headers["Content-Range"]
            kept["location"] = exchange.forward()[1]["Location"]
            return None
        if exchange.method == "GET" and kept:
            exchange.path = kept["location"].removeprefix(f"http://{relay.address}")
        return exchange.forward()

    relay.rule = rule
    send()
    assert len(relay.sizes("POST")) == 1
    assert sum(relay.sizes("PATCH")) == SIZE


def test_a_chunk_that_reaches_the_registry_in_part_does_not_spoil_the_blob(relay, send):
    relay.rule = lambda each: each.cut(5000) if is_patch(relay, each, 3) else each.forward()
    send()
    assert relay.sizes("PUT") == [0] and relay.sizes("PATCH")[-2] == CHUNK


def test_a_lost_answer_to_the_closing_request_costs_no_second_upload(relay, send):
    def rule(exchange):
        answer = exchange.forward()
        return None if exchange.method == "PUT" else answer

    relay.rule = rule
    send()
    assert sum(relay.sizes("PATCH")) == SIZE


def test_an_upload_that_the_registry_has_forgotten_starts_again_in_chunks(relay, send):
    relay.rule = lambda each: (404, {}, b"") if is_patch(relay, each, 5) else each.forward()
    send()
    assert (len(relay.sizes("POST")), relay.sizes("PUT")) == (2, [0])


def test_the_registrys_smallest_chunk_is_kept_to_also_after_faults(relay, send):
    def rule(exchange):
        if is_patch(relay, exchange, 2, 3, 4):
            return None
        status, headers, body = exchange.forward()
        if exchange.method == "POST":
            headers["OCI-Chunk-Min-Length"] = 3 * CHUNK
        return status, headers, body

    relay.rule = rule
    send()
    assert set(relay.sizes("PATCH")[:-1]) == {3 * CHUNK}


@pytest.mark.parametrize("status", [413, 416])
def test_a_limit_on_chunks_is_found_once(relay, send, status):
    """GHCR answers 416 to a chunk above 4 MiB."""
    limit = CHUNK // 4
    relay.rule = lambda each: (status, {}, b"") if len(each.body) > limit else each.forward()
    send(2 * CHUNK)
    send(2 * CHUNK)
    assert max(relay.sizes("PATCH")) == limit


def test_a_201_with_a_range_that_does_not_advance_is_a_success(relay, send):
    """ECR answers so."""

    def rule(exchange):
        status, headers, body = exchange.forward()
        if exchange.method == "PATCH":
            return 201, headers | {"Range": f"0-{CHUNK - 1}"}, body
        return status, headers, body

    relay.rule = rule
    send()
    assert sum(relay.sizes("PATCH")) == SIZE


@pytest.mark.parametrize("takes_the_first", [True, False])
@pytest.mark.parametrize("status", [403, 404, 405, 416])
def test_a_registry_that_refuses_chunks_gets_one_request(relay, send, status, takes_the_first):
    def rule(exchange):
        is_first = exchange.headers.get("Content-Range", "").startswith("0-")
        if exchange.method == "PATCH" and not (is_first and takes_the_first):
            return status, {}, b""
        return exchange.forward()

    relay.rule = rule
    send(3 * CHUNK)
    send(3 * CHUNK)
    assert (relay.sizes("PATCH"), relay.sizes("PUT")) == ([], [3 * CHUNK])


def test_a_registry_that_fails_on_every_chunk_gets_one_request(relay, send):
    relay.rule = lambda each: (500, {}, b"") if each.method == "PATCH" else each.forward()
    send()
    assert relay.sizes("PUT") == [SIZE]


def test_a_registry_that_silently_drops_a_chunk_gets_one_request(relay, send):
    relay.rule = lambda each: (202, {}, b"") if is_patch(relay, each, 2) else each.forward()
    send()
    assert relay.sizes("PUT") == [0, SIZE]


def test_tokens_that_expire_during_an_upload_are_renewed(relay, send):
    """Each token is good for three requests."""
    uses = []

    def rule(exchange):
        if exchange.path.startswith("/token"):
            uses.append(0)
            return 200, {}, b'{"token": "t%d"}' % len(uses)
        if exchange.headers.get("Authorization") != f"Bearer t{len(uses)}" or uses[-1] == 3:
            return 401, {"WWW-Authenticate": f'Bearer realm="http://{relay.address}/token"'}, b""
        uses[-1] += 1
        return exchange.forward()

    relay.rule = rule
    send()
    assert len(uses) > 3 and len(relay.sizes("POST")) == 1


def test_a_registry_that_goes_down_midway_is_down(relay, send):
    relay.rule = lambda each: None if len(relay.sizes("PATCH")) > 3 else each.forward()
    with pytest.raises(DownError, match="cannot be reached"):
        send()
    assert len(relay.sizes("PATCH")) == 3 + retry.TRIES and not relay.sizes("PUT")


def test_a_blob_that_is_refused_in_every_form_gives_the_registrys_words(relay, send):
    quota = b'{"errors": [{"code": "SIZE_INVALID", "message": "over quota"}]}'
    relay.rule = lambda each: (400, {}, quota) if each.body else each.forward()
    with pytest.raises(MachineError, match=r"refused a PUT .* over quota"):
        send()
