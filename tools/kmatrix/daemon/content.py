"""Read an image's config digest from the containerd store without streaming its layers.

There the digest is only in the image's manifest, and Docker's API has no call that returns a
manifest. `docker save` has it, but somewhere among the layers, which may be 40 GB. So we load a
tiny OCI artifact that lists the manifest as its one file, save that artifact, and remove it. This
needs no registry and no access to the daemon's disk.
"""

import hashlib
import io
import json
import os
import tarfile
from contextlib import suppress
from pathlib import PurePosixPath
from typing import Any

import docker
import docker.errors

from kmatrix.daemon.tars import read_tar
from kmatrix.errors import MachineError
from kmatrix.host import process

_MANIFEST = "application/vnd.oci.image.manifest.v1+json"
_EMPTY = "application/vnd.oci.empty.v1+json"


def config_digest(api: docker.APIClient, image_id: str, cpu: str) -> str:
    """Return the digest of the config of an image in the containerd store."""
    descriptor = _manifest_descriptor(api, image_id, cpu)
    manifest = _read_blob(api, descriptor) if descriptor else None
    if manifest:
        return str(json.loads(manifest)["config"]["digest"])
    return _from_whole_export(api, image_id)


def _manifest_descriptor(api: docker.APIClient, image_id: str, cpu: str) -> dict[str, Any] | None:
    """Return the digest and size of the image's manifest. Docker before 28 does not give them."""
    url = f"{api.base_url}/v{api.api_version}/images/{image_id}/json"
    response = api.get(url, params={"manifests": "1"}, timeout=api.timeout)
    response.raise_for_status()
    entries = response.json().get("Manifests") or []
    # An index also lists attestations, and the images of platforms that were not pulled.
    descriptors = [
        entry["Descriptor"]
        for entry in entries
        if entry["Kind"] == "image"
        and entry["Available"]
        and entry["ImageData"]["Platform"]["architecture"] == cpu
    ]
    return descriptors[0] if len(descriptors) == 1 else None


def _read_blob(api: docker.APIClient, descriptor: dict[str, Any]) -> bytes | None:
    """Return a small blob of the daemon's store, or None if the daemon refuses our artifact."""
    name = f"kmatrix-lookup:{os.urandom(6).hex()}"
    try:
        list(api.load_image(_artifact_archive(name, descriptor)))  # done when its output ends
        with read_tar(api.get_image(name)) as archive:
            for member in archive:
                file = archive.extractfile(member)
                if file and member.name == _blob_path(descriptor):
                    return file.read()
    except (docker.errors.APIError, tarfile.ReadError):
        return None
    finally:
        with suppress(docker.errors.APIError):
            api.remove_image(name)
    return None


def _artifact_archive(name: str, blob: dict[str, Any]) -> bytes:
    """Return a tar for `docker load`, of an artifact whose one file the daemon already has."""
    config = b"{}"
    # As a plain file the blob is not parsed, so the layers that it names stay out of the export.
    file = {"mediaType": "application/octet-stream", "digest": blob["digest"], "size": blob["size"]}
    manifest = json.dumps(
        {
            "schemaVersion": 2,
            "mediaType": _MANIFEST,
            "artifactType": "application/vnd.kmatrix.lookup",
            "config": _describe(config, _EMPTY),
            "layers": [file],
            "annotations": {"kmatrix.lookup": name},  # so that two lookups never share an id
        }
    ).encode()
    entry = _describe(manifest, _MANIFEST)
    entry["annotations"] = {"io.containerd.image.name": f"docker.io/library/{name}"}
    members = {
        "oci-layout": b'{"imageLayoutVersion": "1.0.0"}',
        "index.json": json.dumps({"schemaVersion": 2, "manifests": [entry]}).encode(),
        _blob_path(entry): manifest,
        _blob_path(_describe(config, _EMPTY)): config,
    }
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w") as archive:
        for path, content in members.items():
            member = tarfile.TarInfo(path)
            member.size = len(content)
            archive.addfile(member, io.BytesIO(content))
    return buffer.getvalue()


def _describe(content: bytes, media_type: str) -> dict[str, Any]:
    digest = f"sha256:{hashlib.sha256(content).hexdigest()}"
    return {"mediaType": media_type, "digest": digest, "size": len(content)}


def _blob_path(descriptor: dict[str, Any]) -> str:
    return "blobs/" + str(descriptor["digest"]).replace(":", "/")


def _from_whole_export(api: docker.APIClient, image_id: str) -> str:
    """Read the digest from `manifest.json`, which `docker save` writes after every layer."""
    with read_tar(api.get_image(image_id)) as archive:
        for member in archive:
            process.check_interrupt()
            file = archive.extractfile(member) if member.name == "manifest.json" else None
            if file:
                return "sha256:" + PurePosixPath(json.load(file)[0]["Config"]).stem
    raise MachineError(f"Docker exported {image_id} with no manifest")
