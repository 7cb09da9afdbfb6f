"""Look up what a library offers, from its Python, its stubs, its C++ and its binaries.

Start at `ApiSurface.resolve`, in `surface.py`. It takes a path such as `aiter.ops:gemm`, and
returns the `objects` that it may be, reading only the files that the answer needs.

- `modules` knows which modules exist, and `files` caches what is parsed from each Python file.
- `summary` lists the names that a file binds, and `dynamic` those that it provides at run time.
- `details` describes one function or class, and `definitions` makes an object of that.
- `native` finds pybind11 bindings and enums in the C++ source, which `cpp` parses.
- `binaries` searches a compiled module whose source is not shipped.
- `operators` finds what is registered under `torch.ops`.
- `signature` decides whether a call's arguments bind.
- `successors` suggests what a missing name has become.
- `unread` logs the files that could not be read, and `deep` follows a chain of any length.
"""
