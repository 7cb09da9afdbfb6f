"""The only package that talks to Docker.

Builds, pulls and pushes go through the docker command. Inspection and containers use the SDK.
"""

from kmatrix.daemon.build import Build
from kmatrix.daemon.client import Daemon, Image

__all__ = ["Build", "Daemon", "Image"]
