"""The `kernels-gpu` check, and the names that a recipe describes its kernels with.

A recipe decorates a function with `kernel`. The function makes the inputs for one shape, and
returns a `Trial`. The tests, the timings and the precompiled kernels all follow from that. See
docs/libraries.md.
"""

from probe.gpu.kernels import Trial, kernel
from probe.gpu.layouts import Layout

__all__ = ["Layout", "Trial", "kernel"]
