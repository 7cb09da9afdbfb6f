"""A client of the OCI distribution API.

It moves manifests and small blobs itself, and leaves image layers to the daemon where it can.
"""

from kmatrix.registry.manifest import Artifact, Descriptor, Layer, Manifest, digest_of
from kmatrix.registry.reference import Reference
from kmatrix.registry.repository import Repository

__all__ = ["Artifact", "Descriptor", "Layer", "Manifest", "Reference", "Repository", "digest_of"]
