"""Push an image from the daemon: with `docker push`, or in chunks if the registry cuts that."""

from collections.abc import Mapping
from pathlib import Path

from kmatrix.daemon import Daemon, Image, layers, transfer
from kmatrix.errors import DownError
from kmatrix.registry.manifest import IMAGE_CONFIG, LAYER_TYPES, Descriptor, image_manifest
from kmatrix.registry.repository import Repository
from kmatrix.store import Store


def push_image(
    daemon: Daemon,
    image: Image,
    repository: Repository,
    tag: str,
    published: Mapping[str, Descriptor],
    store: Store,
    on_line: transfer.LineHandler,
) -> str:
    """Push an image to a tag and return its digest, which may be that of an index.

    `docker push` goes first, since it needs no disk and skips what the registry has. But it sends
    a layer in one request, which a registry may cut. Then we save the layers into the store and
    upload them ourselves. `published` has those to leave out, by their uncompressed digests.
    """
    try:
        return transfer.push(daemon, image, repository.at(tag), on_line)
    except DownError as error:
        on_line(error.message)
    repository.head(tag)  # if the registry is really down, this raises before we save anything
    on_line("uploading its layers in chunks instead")
    config = daemon.config_digest(image)
    with store.scratch() as folder:
        known = {diff_id: layer.digest for diff_id, layer in published.items()}
        uploaded = dict(published)
        for diff_id, layer in layers.save(daemon, {config: image}, folder, known).items():
            on_line(f"{layer.digest[:19]}: {layer.size / 1e6:.0f} MB")
            media_type = LAYER_TYPES[layer.compression]
            uploaded[diff_id] = repository.put_blob(_file(folder, layer.digest), media_type)
        config_blob = repository.put_blob(_file(folder, config), IMAGE_CONFIG)
    manifest = image_manifest(config_blob, [uploaded[diff_id] for diff_id in image.layers])
    return repository.put_manifest(manifest, tag).digest


def _file(folder: Path, digest: str) -> Path:
    return folder / digest.removeprefix("sha256:")
