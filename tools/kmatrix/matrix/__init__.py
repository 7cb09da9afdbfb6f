"""Read matrix.yaml, matrix.lock and recipes into frozen values, and compute their keys.

Nothing here uses the network or the daemon. `verify --here` imports `library` and
`known_libraries` where neither pydantic nor PyYAML is installed.
"""
