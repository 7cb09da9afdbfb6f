"""What is tried again, what is not, and answers that cannot be right."""

import threading

import pytest

from kmatrix.errors import DownError, MachineError
from kmatrix.host import retry
from kmatrix.registry import Descriptor, digest_of, transport

BLOB = Descriptor.of(b"content", "text/plain")
GOOD = (200, {}, b"content")
CUT = (200, {"Content-Length": 7}, b"con")


@pytest.mark.parametrize("fault", [(429, {}, b""), (500, {}, b""), (503, {}, b"<p>"), None, CUT])
def test_a_passing_fault_is_tried_again_ever_later(serve, waits, fault):
    stub = serve()
    stub.in_turn(fault, fault, fault, GOOD)
    assert stub.repository.blob(BLOB) == b"content"
    assert len(waits) == 3 and waits == sorted(waits) and waits[2] > 2 * waits[0]


@pytest.mark.parametrize("status", [429, 502])
def test_one_that_lasts_means_down(serve, status):
    stub = serve()
    stub.in_turn((status, {}, {"errors": [{"code": "C", "message": "busy\x1b[2J"}]}))
    with pytest.raises(DownError, match=rf"HTTP {status} \(C: busy \[2J\)"):
        stub.repository.find("x")
    assert len(stub.asked) == retry.TRIES


def test_retry_after_is_kept_to_and_an_hour_is_not_waited_for(serve, waits):
    stub = serve()
    stub.in_turn((429, {"Retry-After": 9}, b""), (429, {"Retry-After": 3600}, b""))
    with pytest.raises(DownError, match="3600 s"):
        stub.repository.find("x")
    assert waits == [9]


def test_a_registry_that_stalls_is_down(serve, monkeypatch):
    monkeypatch.setattr(transport, "_SECONDS", (5, 0.5))
    stub, released = serve(), threading.Event()
    stub.answer = lambda seen: released.wait(30) and None
    with pytest.raises(DownError, match="no answer"):
        stub.repository.find("x")
    released.set()


@pytest.mark.parametrize("status", [400, 404, 405])
def test_a_plain_no_is_not_asked_again(serve, status):
    stub = serve()
    stub.in_turn((status, {}, b""))
    with pytest.raises(MachineError, match=f"HTTP {status}"):
        stub.repository.put_blob(b"x", "text/plain")
    assert len(stub.asked) <= 2


def test_a_broken_upload_starts_anew_and_sends_the_whole_file(serve, tmp_path):
    file = tmp_path / "file"
    file.write_bytes(b"content")
    opened = [(202, {"Location": f"../uploads/{n}?state=a%2Bb"}, b"") for n in (1, 2)]
    stub = serve()
    stub.in_turn((404, {}, b""), opened[0], (502, {}, b""), opened[1], (201, {}, b""))
    stub.repository.put_blob(file, "text/plain")
    last = stub.asked[-1]
    assert last.path == f"/v2/a/b/blobs/uploads/2?state=a%2Bb&digest=sha256%3A{BLOB.digest[7:]}"
    assert last.body == b"content"


@pytest.mark.parametrize("content", [b"CONTENT", b"content and more"])
def test_a_damaged_blob_leaves_no_file(serve, tmp_path, content):
    stub = serve()
    stub.in_turn((200, {}, content))
    folder = tmp_path / "out"
    folder.mkdir()
    with pytest.raises(MachineError, match=r"damaged|more than"):
        stub.repository.download(BLOB, folder / "file")
    assert not list(folder.iterdir())


def test_a_manifest_must_have_its_digest(serve):
    stub = serve()
    stub.in_turn((200, {"Docker-Content-Digest": digest_of(b"{}")}, b"{ }"))
    for ref in (digest_of(b"{}"), "tag"):
        with pytest.raises(MachineError, match="damaged"):
            stub.repository.find(ref)


def test_a_head_with_no_digest_is_followed_by_a_get(serve):
    stub = serve()
    stub.in_turn((200, {}, b"{}"))
    assert stub.repository.head("x").digest == digest_of(b"{}")


def test_a_web_server_is_not_a_registry_with_nothing_in_it(serve):
    stub = serve()
    stub.ping = (404, {}, b"<html>")
    with pytest.raises(DownError, match="does not answer as a registry"):
        stub.repository.head("x")
    stub.ping = (200, {}, b"<html>")
    stub.in_turn(stub.ping)
    with pytest.raises(MachineError, match="not a JSON object"):
        stub.repository.find("x")


def page(tags, link=""):
    return 200, {"Link": f'<{link}>; rel="next"'} if link else {}, {"tags": tags}


def test_tags_follow_relative_and_absolute_links(serve):
    stub = serve()
    pages = [page(["a", "b"], "/v2/a/b/tags/list?last=b"), (503, {}, b""), page(None, "?last=x")]
    stub.in_turn(*pages, page(["b", "c"], f"{stub.url}/more"), page(["d"]))
    assert list(stub.repository.tags()) == ["a", "b", "c", "d"]
    assert [each.path for each in stub.asked[-2:]] == ["/v2/a/b/tags/list?last=x", "/more"]


@pytest.mark.parametrize("second", [page(["b"], "/next"), (404, {}, b""), page("b"), page([1])])
def test_a_list_that_cannot_be_finished_is_not_given_as_whole(serve, second):
    stub = serve()
    stub.in_turn(page(["a"], "/next"), second)
    with pytest.raises(MachineError, match="tags"):
        list(stub.repository.tags())


@pytest.mark.parametrize("target", ["/again", "file:///nothing", "https://["])
def test_a_redirect_that_leads_nowhere_is_an_error(serve, target):
    stub = serve()
    stub.in_turn((307, {"Location": target}, b""))
    with pytest.raises(DownError, match=r"circle|not a.* URL"):
        stub.repository.blob(BLOB)
