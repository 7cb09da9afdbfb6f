"""A library's pins in an engine's build files: found by how they are used, and written back."""

from kmatrix.pins.known import libraries
from kmatrix.pins.model import Conflict, EnginePin, ScanResult
from kmatrix.pins.scanning import open_engine, scan

__all__ = ["Conflict", "EnginePin", "ScanResult", "libraries", "open_engine", "scan"]
