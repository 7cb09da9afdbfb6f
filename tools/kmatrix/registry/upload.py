"""Upload a blob in chunks that resume after a fault, or whole if a registry takes no chunks.

Registries differ, and only a smallest chunk size is ever announced, so the rest is learned from
their refusals. docs/reference/registries.md lists what the hosted ones are reported to accept.
"""

import re
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import requests

from kmatrix.errors import DeniedError, DownError, MachineError
from kmatrix.host.retry import TransientError, retrying
from kmatrix.registry.endpoint import Request
from kmatrix.registry.manifest import Descriptor
from kmatrix.registry.reference import DIGEST, Reference
from kmatrix.registry.session import Session, with_query
from kmatrix.registry.transport import Body, FilePart

# GHCR ends a request after 10 minutes, and a chunk of this size takes one minute at 280 kB/s.
LARGEST_CHUNK = 16 << 20
SMALLEST_CHUNK = 1 << 20
_TOO_LARGE = (413, 416)  # a proxy says 413, and GHCR says 416
_BINARY = {"Content-Type": "application/octet-stream"}


@dataclass
class ChunkLimit:
    """What a registry's refusals have shown, kept so that the next blob does not repeat them."""

    largest: int | None = None
    takes_chunks: bool = True


class _RefusedError(MachineError):
    """The registry refused one of an upload's requests with a status that is not transient."""

    def __init__(self, message: str, status: int) -> None:
        super().__init__(message)
        self.status = status


class Upload:
    """The upload of one blob, with the state that lets it resume."""

    def __init__(
        self,
        session: Session,
        repository: Reference,
        limit: ChunkLimit,
        blob: Descriptor,
        content: bytes | Path,
    ) -> None:
        self._session = session
        self._repository = repository
        self._limit = limit
        self._blob = blob
        self._content = content
        self._chunk_size = limit.largest or LARGEST_CHUNK
        self._smallest_chunk = SMALLEST_CHUNK
        self._furthest = 0  # the most bytes that the registry has ever held
        self._faults = 0  # since `_furthest` last grew
        self._largest_sent = 0  # of the chunks; 0 until one is sent
        self._is_stored = False
        self._start_over()

    def _start_over(self) -> None:
        """Forget the registry's upload session, so that the next request opens a new one."""
        self._location = ""
        self._offset = 0
        self._chunks_taken = 0
        self._was_broken = False

    def run(self) -> None:
        """Store the blob, or raise an error that gives the registry's reason."""
        try:
            self._send_all()
        except (_RefusedError, DeniedError, DownError) as error:
            # A registry that takes no chunks may say so in any way, and as late as the second.
            chunks_work = self._furthest > self._largest_sent
            is_refusal = isinstance(error, _RefusedError)
            if not self._largest_sent or (chunks_work and not is_refusal):
                raise
            self._start_over()
            retrying(self._send_whole)
            if not isinstance(error, DownError):  # an outage says nothing of the next blob
                self._limit.takes_chunks = False

    def _send_all(self) -> None:
        """Send the blob in chunks, unless the registry is known to take none."""
        if not self._limit.takes_chunks:
            retrying(self._send_whole)
        # Each step forward has its own tries, so a long upload outlasts any number of rare faults.
        while not self._is_stored:
            self._faults = 0
            retrying(self._advance)

    def _advance(self) -> None:
        """Send until the blob is stored, or the registry holds more of it than ever before."""
        try:
            if self._faults:
                self._resume()
            while not self._is_stored and self._offset <= self._furthest:
                try:
                    self._send_next()
                except _RefusedError as refusal:
                    self._recover(refusal)
        except TransientError as fault:
            self._faults += 1
            # One fault may be chance. A second suggests that requests this long are being cut.
            if self._faults > 1 and not fault.wait:
                self._halve_chunks()
            raise
        self._furthest = self._offset

    def _send_next(self) -> None:
        """Send the next chunk, or the request that completes the upload."""
        if not self._location:
            self._open()
        if self._offset == 0 and self._blob.size <= self._chunk_size:
            self._close(self._part(0, self._blob.size))
        elif self._offset < self._blob.size:
            self._send_chunk()
        else:
            self._close(b"")

    def _send_whole(self) -> None:
        self._open()
        self._close(self._part(0, self._blob.size))

    def _open(self) -> None:
        """Start an upload session, and adopt the smallest chunk size that it announces."""
        response = self._request(Request("POST", f"/v2/{self._repository.path}/blobs/uploads/"))
        if not response.headers.get("Location"):
            name = self._repository.repository
            raise MachineError(f"the registry did not say where to upload to {name}")
        self._follow(response)
        minimum = response.headers.get("OCI-Chunk-Min-Length", "")
        if minimum.isdecimal():
            self._smallest_chunk = max(self._smallest_chunk, int(minimum))
            self._chunk_size = max(self._chunk_size, int(minimum))

    def _send_chunk(self) -> None:
        size = min(self._chunk_size, self._blob.size - self._offset)
        self._largest_sent = max(self._largest_sent, size)
        headers = _BINARY | {"Content-Range": f"{self._offset}-{self._offset + size - 1}"}
        request = Request("PATCH", self._location, headers, self._part(self._offset, size))
        self._follow(self._request(request))
        # The answer's Range is not read, since ECR's does not advance. If a registry has really
        # dropped some bytes, it refuses the digest at the end.
        self._offset += size
        self._chunks_taken += 1

    def _close(self, body: Body) -> None:
        """Complete the upload with its last bytes, and check the digest that was stored."""
        digest = self._blob.digest
        url = with_query(self._location, [("digest", digest)])
        response = self._request(Request("PUT", url, _BINARY, body))
        stored = response.headers.get("Docker-Content-Digest", "")
        if DIGEST.fullmatch(stored) and stored != digest:
            name = self._repository.repository
            raise MachineError(f"the registry stored {name}@{digest} as {stored}")
        self._is_stored = True

    def _resume(self) -> None:
        """After a broken request, find out how much of it the registry has kept."""
        if self._offset == 0:
            self._start_over()  # nothing is lost by that
            return
        self._was_broken = True
        if self._offset == self._blob.size:
            # The closing request may have worked, with only its answer lost.
            path = f"/v2/{self._repository.path}/blobs/{self._blob.digest}"
            with suppress(_RefusedError):
                self._request(Request("HEAD", path))
                self._is_stored = True
                return
        # Not every registry answers this. Then we send the same chunk again, and it may refuse.
        with suppress(_RefusedError, DeniedError, TransientError):
            response = self._request(Request("GET", self._location))
            received = re.fullmatch(r"(?:bytes=)?0-(\d+)", response.headers.get("Range", ""))
            if received and self._offset <= int(received[1]) + 1 <= self._blob.size:
                self._offset = int(received[1]) + 1
                self._follow(response)

    def _recover(self, refusal: _RefusedError) -> None:
        """Start over if a new session or smaller chunks may help. Otherwise raise the refusal."""
        if self._was_broken:
            # distribution 2.8, for one, drops an upload of which it got a part of a chunk.
            self._start_over()
            return
        if refusal.status == 404 and self._chunks_taken > 1:  # the session has expired
            self._start_over()
            raise TransientError(refusal.message, answered=True)
        if refusal.status not in _TOO_LARGE or not self._halve_chunks():
            raise refusal
        self._limit.largest = self._chunk_size
        self._start_over()

    def _halve_chunks(self) -> bool:
        """Make the chunks smaller. Return False if they are as small as they may be."""
        before = min(self._chunk_size, self._blob.size)
        if before <= self._smallest_chunk:
            return False
        while self._chunk_size >= before:
            self._chunk_size = max(self._chunk_size // 2, self._smallest_chunk)
        return True

    def _part(self, start: int, size: int) -> Body:
        if isinstance(self._content, bytes):
            return self._content[start : start + size]
        return FilePart(self._content, start, size)

    def _follow(self, response: requests.Response) -> None:
        """Take the URL for the next request from an answer. It may hold the upload's state."""
        location = response.headers.get("Location")
        if location:
            self._location = self._session.endpoint.resolve(response, location)

    def _request(self, request: Request) -> requests.Response:
        """Send one request, and return the answer if it is a success."""
        response = self._session.send(request)
        details = self._session.endpoint.read_status(response)
        if not 200 <= response.status_code < 300:
            name = self._repository.repository
            message = f"the registry refused a {request.method} to {name}: {details}"
            raise _RefusedError(message, response.status_code)
        return response
