"""One repository's manifests, tags and blobs. Only a 404 is "absent": denied and down raise."""

import hashlib
import io
import os
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any, BinaryIO

import requests

from kmatrix.errors import AbsentError, InputError, MachineError
from kmatrix.registry.endpoint import Request
from kmatrix.registry.manifest import (
    EMPTY,
    MANIFESTS,
    Artifact,
    Descriptor,
    Manifest,
    json_object,
)
from kmatrix.registry.reference import DIGEST, TAG, Reference
from kmatrix.registry.retry import retrying
from kmatrix.registry.session import Session
from kmatrix.registry.transport import chunks
from kmatrix.registry.upload import ChunkLimit, Upload

_ACCEPT = {"Accept": ", ".join(MANIFESTS)}
_MANIFEST_BYTES = 4 << 20
_SMALL_BYTES = 64 << 20
_NESTING = 4
_PAGE = 1000


@dataclass(frozen=True)
class Repository:
    reference: Reference
    session: Session
    chunk_limit: ChunkLimit = field(default_factory=ChunkLimit, kw_only=True)

    @classmethod
    def open(cls, name: str, *, push: bool = False) -> "Repository":
        """Nothing is sent yet. Threads may share it."""
        reference = Reference.parse(name)
        if reference.tag or reference.digest:
            hint = f"leave out the tag or digest: {reference.repository}"
            raise InputError(f"{name} is an image, not a repository", hint=hint)
        scope = f"repository:{reference.path}:{'pull,push' if push else 'pull'}"
        return cls(reference, Session(reference.host, reference.repository, scope))

    @property
    def name(self) -> str:
        return self.reference.repository

    def at(self, ref: str) -> str:
        """The full name of a tag or a digest."""
        return f"{self.name}{'@' if DIGEST.fullmatch(ref) else ':'}{ref}"

    def head(self, ref: str) -> Descriptor | None:
        """Unlike a GET, this does not count toward Docker Hub's limit."""
        request = Request("HEAD", self._path("manifests", ref), _ACCEPT)
        if not (response := retrying(lambda: self._send(request))):
            return None
        digest = response.headers.get("Docker-Content-Digest", "")
        size = response.headers.get("Content-Length", "")
        if DIGEST.fullmatch(digest) and size.isdecimal():
            return Descriptor(_media_type(response), digest, int(size))
        return found.descriptor if (found := self.find(ref)) else None

    def find(self, ref: str) -> Manifest | None:
        def get() -> Manifest | None:
            if not (response := self._send(Request("GET", self._path("manifests", ref), _ACCEPT))):
                return None
            found = Manifest(b"".join(chunks(response, _MANIFEST_BYTES)), _media_type(response))
            said = ref if DIGEST.fullmatch(ref) else response.headers.get("Docker-Content-Digest")
            if said and DIGEST.fullmatch(said) and said != found.digest:
                raise MachineError(f"{self.at(ref)} came damaged: its digest is {found.digest}")
            own = json_object(found.raw, f"the manifest of {self.at(ref)}").get("mediaType")
            return Manifest(found.raw, own if own in MANIFESTS else found.media_type)

        return retrying(get)

    def manifest(self, ref: str) -> Manifest:
        if not (found := self.find(ref)):
            raise AbsentError(f"the registry has no {self.at(ref)}")
        return found

    def image(self, start: str | Manifest, cpu: str) -> Manifest:
        """Through any indexes, to the image for a CPU."""
        found = first = self.manifest(start) if isinstance(start, str) else start
        for _ in range(_NESTING):
            if not found.is_index:
                return found
            if not (child := found.child(cpu)):
                break
            found = self.manifest(child.digest)
        name = self.at(start if isinstance(start, str) else first.digest)
        raise AbsentError(f"{name} has no image for {cpu}")

    def config(self, image: Manifest) -> dict[str, Any]:
        return json_object(self.blob(image.config), f"the config of {self.at(image.digest)}")

    def put_manifest(self, manifest: Manifest, tag: str | None = None) -> Descriptor:
        """The same bytes keep their digest, so this is also how a tag is moved."""
        path = self._path("manifests", tag or manifest.digest)
        request = Request("PUT", path, {"Content-Type": manifest.media_type}, manifest.raw)
        self._check_stored(retrying(lambda: self._write(request)), manifest.digest)
        return manifest.descriptor

    def tags(self) -> Iterator[str]:
        """None if the repository is not there yet."""
        url = f"/v2/{self.reference.path}/tags/list?n={_PAGE}"
        pages: set[str] = set()
        given: set[str] = set()
        while url:
            if url in pages:
                raise MachineError(f"the pages of {self.name}'s tags go in a circle")
            pages.add(url)
            tags, url = retrying(partial(self._page, url, is_first=len(pages) == 1))
            yield from (tag for tag in tags if tag not in given)
            given.update(tags)

    def _page(self, url: str, *, is_first: bool) -> tuple[list[str], str]:
        if not (response := self._send(Request("GET", url))):
            if is_first:
                return [], ""
            raise MachineError(f"a page of {self.name}'s tags is missing")
        raw = b"".join(chunks(response, _SMALL_BYTES))
        tags = json_object(raw, f"the list of {self.name}'s tags").get("tags") or []
        if not (isinstance(tags, list) and all(isinstance(tag, str) for tag in tags)):
            raise MachineError(f"the list of {self.name}'s tags is malformed")
        link = response.links.get("next", {}).get("url")
        return tags, self.session.endpoint.resolve(response, link) if link else ""

    def has_blob(self, digest: str) -> bool:
        request = Request("HEAD", self._path("blobs", digest))
        return retrying(lambda: self._send(request)) is not None

    def blob(self, blob: Descriptor) -> bytes:
        if blob.size > _SMALL_BYTES:
            raise MachineError(f"{self.at(blob.digest)} is too large to read: {blob.size} bytes")
        buffer = io.BytesIO()
        retrying(lambda: self._copy(blob, buffer))
        return buffer.getvalue()

    def download(self, blob: Descriptor, path: Path) -> None:
        """The file is whole or absent."""
        unfinished = path.with_name(f".{path.name}.{os.urandom(6).hex()}")
        try:
            with unfinished.open("xb") as file:
                retrying(lambda: self._copy(blob, file))
            unfinished.replace(path)
        finally:
            unfinished.unlink(missing_ok=True)

    def _copy(self, blob: Descriptor, file: BinaryIO) -> None:
        if not (response := self._send(Request("GET", self._path("blobs", blob.digest)))):
            raise AbsentError(f"the registry has no blob {self.at(blob.digest)}")
        file.seek(0)
        file.truncate()
        hashed = hashlib.sha256()
        for chunk in chunks(response, blob.size):
            hashed.update(chunk)
            file.write(chunk)
        if f"sha256:{hashed.hexdigest()}" != blob.digest:
            raise MachineError(f"the blob {self.at(blob.digest)} came damaged")

    def put_blob(self, content: bytes | Path, media_type: str) -> Descriptor:
        """Uploaded only if the repository lacks it."""
        blob = Descriptor.of(content, media_type)
        self._ensure(blob, content)
        return blob

    def _ensure(self, blob: Descriptor, content: bytes | Path) -> None:
        if not self.has_blob(blob.digest):
            Upload(self.session, self.reference, self.chunk_limit, blob, content).run()

    def put_artifact(self, artifact: Artifact, tag: str) -> bool:
        """False if the tag has just this already."""
        if (there := self.head(tag)) and there.digest == artifact.manifest.digest:
            return False
        for layer in (EMPTY, *artifact.layers):
            self._ensure(layer.descriptor, layer.content)
        self.put_manifest(artifact.manifest, tag)
        return True

    def _path(self, kind: str, ref: str) -> str:
        if not (TAG.fullmatch(ref) or DIGEST.fullmatch(ref)):
            raise InputError(f"{ref!r} is neither a tag nor a digest")
        return f"/v2/{self.reference.path}/{kind}/{ref}"

    def _send(self, request: Request, *, may_be_absent: bool = True) -> requests.Response | None:
        response = self.session.send(request)
        status = response.status_code
        if 200 <= status < 300 and request.method == "GET":
            return response
        said = self.session.endpoint.complaint(response)
        if status == 404 and may_be_absent:
            return None
        if not 200 <= status < 300:
            raise MachineError(f"the registry refused a {request.method} to {self.name}: {said}")
        return response

    def _write(self, request: Request) -> requests.Response:
        response = self._send(request, may_be_absent=False)
        assert response
        return response

    def _check_stored(self, response: requests.Response, digest: str) -> None:
        stored = response.headers.get("Docker-Content-Digest", "")
        if DIGEST.fullmatch(stored) and stored != digest:
            raise MachineError(f"the registry stored {self.at(digest)} as {stored}")


def _media_type(response: requests.Response) -> str:
    return response.headers.get("Content-Type", "").partition(";")[0].strip()
