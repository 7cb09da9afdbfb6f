"""Read and write the manifests, tags and blobs of one repository.

Only a 404 counts as absent. If access is denied or the registry is down, a call raises.
"""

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
from kmatrix.host.retry import retrying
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
    """A repository in a registry. Threads may share one."""

    reference: Reference
    session: Session
    chunk_limit: ChunkLimit = field(default_factory=ChunkLimit, kw_only=True)

    @classmethod
    def open(cls, name: str, *, push: bool = False) -> "Repository":
        """Return the repository of this name. No request is sent yet."""
        reference = Reference.parse(name)
        if reference.tag or reference.digest:
            hint = f"leave out the tag or digest: {reference.repository}"
            raise InputError(f"{name} is an image, not a repository", hint=hint)
        actions = "pull,push" if push else "pull"
        scope = f"repository:{reference.path}:{actions}"
        return cls(reference, Session(reference.host, reference.repository, scope))

    @property
    def name(self) -> str:
        """The repository as HOST/PATH."""
        return self.reference.repository

    def at(self, ref: str) -> str:
        """Return the full name of a tag or a digest in this repository."""
        separator = "@" if DIGEST.fullmatch(ref) else ":"
        return f"{self.name}{separator}{ref}"

    def head(self, ref: str) -> Descriptor | None:
        """Return the descriptor of a tag or a digest, or None if it is absent.

        Unlike `find`, this does not count toward Docker Hub's pull limit.
        """
        request = Request("HEAD", self._path("manifests", ref), _ACCEPT)
        response = retrying(lambda: self._send(request))
        if response is None:
            return None
        digest = response.headers.get("Docker-Content-Digest", "")
        size = response.headers.get("Content-Length", "")
        if DIGEST.fullmatch(digest) and size.isdecimal():
            return Descriptor(_media_type(response), digest, int(size))
        # Some registries leave those headers out.
        manifest = self.find(ref)
        return manifest.descriptor if manifest else None

    def find(self, ref: str) -> Manifest | None:
        """Return the manifest of a tag or a digest, or None if it is absent."""
        return retrying(partial(self._get_manifest, ref))

    def _get_manifest(self, ref: str) -> Manifest | None:
        """Fetch a manifest once, and check it against its digest."""
        response = self._send(Request("GET", self._path("manifests", ref), _ACCEPT))
        if response is None:
            return None
        manifest = Manifest(b"".join(chunks(response, _MANIFEST_BYTES)), _media_type(response))
        expected = (
            ref if DIGEST.fullmatch(ref) else response.headers.get("Docker-Content-Digest", "")
        )
        if DIGEST.fullmatch(expected) and expected != manifest.digest:
            raise MachineError(f"{self.at(ref)} came damaged: its digest is {manifest.digest}")
        # The type in the manifest is covered by the digest, and the Content-Type header is not.
        declared = json_object(manifest.raw, f"the manifest of {self.at(ref)}").get("mediaType")
        return Manifest(manifest.raw, declared) if declared in MANIFESTS else manifest

    def manifest(self, ref: str) -> Manifest:
        """Return the manifest of a tag or a digest. Raise AbsentError if there is none."""
        manifest = self.find(ref)
        if not manifest:
            raise AbsentError(f"the registry has no {self.at(ref)}")
        return manifest

    def image(self, start: str | Manifest, cpu: str) -> Manifest:
        """Return the manifest of the image for a CPU, following any indexes from `start`."""
        found = first = self.manifest(start) if isinstance(start, str) else start
        for _ in range(_NESTING):
            if not found.is_index:
                return found
            child = found.child(cpu)
            if not child:
                break
            found = self.manifest(child.digest)
        name = self.at(start if isinstance(start, str) else first.digest)
        raise AbsentError(f"{name} has no image for {cpu}")

    def config(self, image: Manifest) -> dict[str, Any]:
        """Fetch and parse an image's config."""
        return json_object(self.blob(image.config), f"the config of {self.at(image.digest)}")

    def put_manifest(self, manifest: Manifest, tag: str | None = None) -> Descriptor:
        """Store a manifest under a tag, or else under its digest.

        The same bytes keep their digest, so this is also how a tag is moved.
        """
        path = self._path("manifests", tag or manifest.digest)
        request = Request("PUT", path, {"Content-Type": manifest.media_type}, manifest.raw)
        self._check_stored(retrying(lambda: self._write(request)), manifest.digest)
        return manifest.descriptor

    def tags(self) -> Iterator[str]:
        """Yield each tag once. A repository that does not exist yet has no tags."""
        url = f"/v2/{self.reference.path}/tags/list?n={_PAGE}"
        visited: set[str] = set()
        yielded: set[str] = set()
        while url:
            if url in visited:
                raise MachineError(f"the pages of {self.name}'s tags go in a circle")
            visited.add(url)
            tags, url = retrying(partial(self._page, url, is_first=len(visited) == 1))
            yield from (tag for tag in tags if tag not in yielded)
            yielded.update(tags)

    def _page(self, url: str, *, is_first: bool) -> tuple[list[str], str]:
        """Return one page of tags, and the URL of the next page or an empty string."""
        response = self._send(Request("GET", url))
        if response is None:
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
        """Return whether the repository has a blob, without downloading it."""
        request = Request("HEAD", self._path("blobs", digest))
        return retrying(lambda: self._send(request)) is not None

    def blob(self, blob: Descriptor) -> bytes:
        """Return the bytes of a small blob, checked against its digest."""
        if blob.size > _SMALL_BYTES:
            raise MachineError(f"{self.at(blob.digest)} is too large to read: {blob.size} bytes")
        buffer = io.BytesIO()
        retrying(lambda: self._copy(blob, buffer))
        return buffer.getvalue()

    def download(self, blob: Descriptor, path: Path) -> None:
        """Save a blob as a file, which appears only once it is whole and checked."""
        unfinished = path.with_name(f".{path.name}.{os.urandom(6).hex()}")
        try:
            with unfinished.open("xb") as file:
                retrying(lambda: self._copy(blob, file))
            unfinished.replace(path)
        finally:
            unfinished.unlink(missing_ok=True)

    def _copy(self, blob: Descriptor, file: BinaryIO) -> None:
        """Write a blob over whatever an earlier attempt left in `file`, and check its digest."""
        response = self._send(Request("GET", self._path("blobs", blob.digest)))
        if response is None:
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
        """Upload a blob unless the repository has it, and return its descriptor."""
        blob = Descriptor.of(content, media_type)
        self._upload_if_absent(blob, content)
        return blob

    def _upload_if_absent(self, blob: Descriptor, content: bytes | Path) -> None:
        if not self.has_blob(blob.digest):
            Upload(self.session, self.reference, self.chunk_limit, blob, content).run()

    def put_artifact(self, artifact: Artifact, tag: str) -> bool:
        """Upload an artifact under a tag. Return False if the tag already points to it."""
        existing = self.head(tag)
        if existing and existing.digest == artifact.manifest.digest:
            return False
        for layer in (EMPTY, *artifact.layers):
            self._upload_if_absent(layer.descriptor, layer.content)
        self.put_manifest(artifact.manifest, tag)
        return True

    def _path(self, kind: str, ref: str) -> str:
        if not (TAG.fullmatch(ref) or DIGEST.fullmatch(ref)):
            raise InputError(f"{ref!r} is neither a tag nor a digest")
        return f"/v2/{self.reference.path}/{kind}/{ref}"

    def _send(self, request: Request, *, may_be_absent: bool = True) -> requests.Response | None:
        """Send a request once. Return its response if it succeeded, and None for a 404."""
        response = self.session.send(request)
        status = response.status_code
        if 200 <= status < 300 and request.method == "GET":
            return response  # the caller reads the body
        details = self.session.endpoint.read_status(response)
        if status == 404 and may_be_absent:
            return None
        if not 200 <= status < 300:
            raise MachineError(f"the registry refused a {request.method} to {self.name}: {details}")
        return response

    def _write(self, request: Request) -> requests.Response:
        """Send a request for which a 404 is a refusal like any other."""
        response = self._send(request, may_be_absent=False)
        assert response
        return response

    def _check_stored(self, response: requests.Response, digest: str) -> None:
        """Raise if the registry stored a manifest under another digest than ours."""
        stored = response.headers.get("Docker-Content-Digest", "")
        if DIGEST.fullmatch(stored) and stored != digest:
            raise MachineError(f"the registry stored {self.at(digest)} as {stored}")


def _media_type(response: requests.Response) -> str:
    return response.headers.get("Content-Type", "").partition(";")[0].strip()
