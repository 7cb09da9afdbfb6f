"""A client of the OCI distribution API. The daemon moves image layers where it can."""

from kmatrix.registry.manifest import Artifact, Descriptor, Layer, Manifest, digest_of
from kmatrix.registry.reference import Reference
from kmatrix.registry.repository import Repository

__all__ = ["Artifact", "Descriptor", "Layer", "Manifest", "Reference", "Repository", "digest_of"]
