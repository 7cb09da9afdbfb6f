"""Read what an engine uses of a library, by following values through the engine's source.

This is a small abstract interpreter. It *walks* one definition (a module's top level, a class or a
function) at a time. For each expression it computes what the value may be (`values`), and whenever
a value from the library is imported, looked into or called, it records a use.

Start at `read_engine`, in `reader.py`:

1. `index` searches the text of all files, to find the few that are worth parsing.
2. `program` walks the definitions that name the library. When one of them stores or returns
   something from the library, the definitions that may read it are walked too, until none is left.
3. `callers` adds the guards that stand in a function's callers, and not in the function itself.
4. `wrappers` checks the names that the engine asks of its own wrapper modules.

The interpreter is one class, `Walker`, built up in layers. Each subclasses the one before it:

- `frame`: the state of a walk, recording uses, and looking up names
- `expressions`: all expressions except calls
- `containers`: methods of dicts, lists and strings
- `reflection`: `getattr`, `import_module`, `inspect.signature` and the like
- `calls`: calls of the library, and of the engine's own functions
- `flow`: branches, loops and `try`
- `statements`: imports, assignments and the other simple statements
- `walker`: definitions, parameters and nested scopes

Beside them, `operations` indexes, joins and tests values, `choices` remembers which branch chose a
value, and `versions` evaluates tests of the library's version.

Throughout, a *feature test* is a test of what the library has, such as `hasattr(lib, "f")`.
"""
