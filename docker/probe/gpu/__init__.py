"""kernels-gpu. A recipe describes each kernel with `kernel` and `Trial`: see docs/libraries.md."""

from probe.gpu.kernels import Trial, kernel
from probe.gpu.layouts import Layout

__all__ = ["Layout", "Trial", "kernel"]
