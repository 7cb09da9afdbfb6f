"""git commands, followed from the clone to the checkout."""

import posixpath
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace

from kmatrix.pins.text import EMPTY, LocatedText
from kmatrix.pins.uses import BY_NAME, PinUse

_WITH_VALUE = {
    "clone": "-b --branch -o --origin -c --config -j --jobs --depth --filter --reference --template"
    " --shallow-since --separate-git-dir --revision",
    "fetch": "--depth --deepen -j --jobs --filter --shallow-since",
    "checkout": "-b -B --orphan",
    "switch": "-c -C",
    "remote": "-t -m",
}


@dataclass
class _Clone:
    cloned: list[PinUse] = field(default_factory=list)
    urls: list[LocatedText] = field(default_factory=list)
    fetched: list[PinUse] = field(default_factory=list)
    checked_out: list[PinUse] = field(default_factory=list)
    shallow: bool = False

    def uses(self) -> Iterator[PinUse]:
        """A checkout overrides the branch that the clone started on."""
        yield from self.checked_out
        spans = {use.ref.span for use in self.checked_out}
        yield from (use for use in self.cloned if not spans or use.ref.span in spans - {None})


@dataclass
class Clones:
    by_folder: dict[str, _Clone] = field(default_factory=dict)
    every: list[_Clone] = field(default_factory=list)
    inherited: dict[str, _Clone] = field(default_factory=dict)  # from a Dockerfile's parent stage

    def child(self) -> "Clones":
        return Clones({}, self.every, self.inherited | self.by_folder)

    def uses(self) -> list[PinUse]:
        return [use for clone in self.every for use in clone.uses()]

    def run(self, arguments: Sequence[LocatedText], folder: str, here: PinUse) -> None:
        """`here` has the command's place and circumstances."""
        while arguments and arguments[0].value.startswith("-"):
            if arguments[0].value == "-C" and arguments[1:]:
                folder = within(folder, arguments[1].value)
            arguments = arguments[1 + (arguments[0].value in ("-C", "-c")) :]
        if not arguments:
            return
        verb = arguments[0].value
        options, rest = _parse(arguments[1:], _WITH_VALUE.get(verb, "").split())
        if verb == "clone" and rest:
            self._clone(options, rest, folder, here)
        elif verb == "remote" and len(rest) == 3 and rest[0].value in ("add", "set-url"):
            clone = self._at(folder)
            clone.urls = [url for url in clone.urls if not url.goes_with(rest[2])] + [rest[2]]
        elif verb == "fetch":
            self._fetch(options, rest, self._at(folder), folder, here)
        elif verb in ("checkout", "switch") or (verb == "reset" and "--hard" in options):
            names_files = "--" in options and arguments[-1].value != "--"
            if len(rest) == 1 and not names_files:
                self._checkout(rest[0], folder, here)

    def _clone(
        self, options: dict[str, LocatedText], rest: list[LocatedText], folder: str, here: PinUse
    ) -> None:
        url = rest[0]
        name = rest[1].value if rest[1:] else posixpath.basename(url.value.rstrip("/"))
        target = within(folder, name if rest[1:] else name.removesuffix(".git"))
        clone = self.by_folder.get(target)
        if not clone or clone.checked_out:
            clone = self._new(target)
        branch = options.get("--branch") or options.get("-b")
        ref = branch or options.get("--revision") or EMPTY
        clone.urls.append(url)
        clone.shallow = "--depth" in options
        clone.cloned.append(replace(here, what=url, ref=ref, needs_name=BY_NAME if branch else ""))

    def _fetch(
        self,
        options: dict[str, LocatedText],
        rest: list[LocatedText],
        clone: _Clone,
        folder: str,
        here: PinUse,
    ) -> None:
        clone.shallow = clone.shallow and not (rest[1:] or "--unshallow" in options)
        if rest[1:]:
            urls = [rest[0]] if "/" in rest[0].value else clone.urls or [_named_after(folder)]
            clone.fetched = [use for use in clone.fetched if use.site == here.site]
            here = replace(here, ref=_bare(rest[-1]), needs_full_sha=True)
            clone.fetched += [replace(here, what=url) for url in urls]

    def _checkout(self, ref: LocatedText, folder: str, here: PinUse) -> None:
        clone = self._at(folder)
        if ref.value == "FETCH_HEAD":
            clone.checked_out += clone.fetched
            return
        if re.search(
            r"\.(py|txt|toml|json|cu|h|hpp|cpp|sh)$|/$|^([.-]?|HEAD\W.*|HEAD)$", ref.value
        ):
            return
        bare = _bare(ref)
        needs_name = "a shallow clone" if clone.shallow else ""
        if bare.value != ref.value:
            needs_name = f"`git checkout {ref.value.removesuffix(bare.value)}...`"
        fetched = [use for use in clone.fetched if use.ref.value == bare.value]
        clone.checked_out += fetched
        for url in [use.what for use in fetched] or clone.urls or [_named_after(folder)]:
            if url.goes_with(ref):
                clone.checked_out.append(replace(here, what=url, ref=bare, needs_name=needs_name))

    def _new(self, folder: str) -> _Clone:
        self.every.append(clone := _Clone())
        self.by_folder[folder] = clone
        return clone

    def _at(self, folder: str) -> _Clone:
        """The clone that holds a folder; else, as our paths are partly guessed, one of its name."""
        known = self.inherited | self.by_folder
        above = [each for each in known if f"{folder}/".startswith(f"{each}/")]
        alike = [each for each in known if posixpath.basename(each) == posixpath.basename(folder)]
        if above and (folder in known or not alike):
            return known[max(above, key=len)]
        return known[alike[-1]] if alike else self._new(folder)


def within(folder: str, path: str) -> str:
    return posixpath.normpath(path if path.startswith("\0") else posixpath.join(folder, path))


def _named_after(folder: str) -> LocatedText:
    """For a clone that was made elsewhere, such as in a parent image."""
    return LocatedText.of(posixpath.basename(folder))


def _bare(ref: LocatedText) -> LocatedText:
    match = re.match(r"\+?(origin/|(refs/)?tags/|refs/heads/)?(?P<ref>[^:^]*)", ref.value)
    return ref.group(match, "ref") if match else ref


def _parse(
    arguments: Sequence[LocatedText], with_value: list[str]
) -> tuple[dict[str, LocatedText], list[LocatedText]]:
    options: dict[str, LocatedText] = {}
    rest = []
    remaining = iter(arguments)
    for argument in remaining:
        name, equals, _ = argument.value.partition("=")
        if not name.startswith("-") or name == "-":
            rest.append(argument)
        elif equals:
            options[name] = argument.cut(len(name) + 1)
        else:
            options[name] = next(remaining, EMPTY) if name in with_value else EMPTY
    return options, rest
