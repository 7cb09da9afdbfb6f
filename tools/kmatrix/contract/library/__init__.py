"""Look up what a library offers, from its Python, its stubs, its C++ and its binaries.

Start at `ApiSurface.resolve`, in `surface.py`. It takes a path such as `aiter.ops:gemm`, and
returns the `objects` that it may be, reading only the files that the answer needs.

- `modules` knows which modules exist, and `files` caches what is parsed from each Python file.
- `summary` lists the names that a file binds, and `dynamic` those that it provides at run time.
  `bindings` and `run_time` follow each kind to the objects that it stands for.
- `stars` indexes what many star imports bring.
- `details` describes one function or class, and `definitions` makes an object of that.
- `native` finds pybind11 bindings and enums in the C++ source, which `cpp_files` searches and
  `cpp` parses.
- `binaries` searches a compiled module whose source is not shipped, and `elf` finds its strings.
- `returns` and `parameters` describe what a function gives, and what it does with an argument.
- `jit` finds the functions of modules that are compiled at run time.
- `operators` finds what is registered under `torch.ops`.
- `signature` decides whether a call's arguments bind.
- `definers` finds the modules that define a name, and `successors` what a missing one has become.
- `release` reads the name and the version of the distribution.
- `unread` logs the files that could not be read, and `deep` follows a chain of any length.
"""
