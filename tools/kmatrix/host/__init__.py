"""Inspect and use this machine: its processes, GPUs, resources, and pip and apt settings.

The one-file zip runs this package on Python 3.10, so it must not import third-party packages.
"""
