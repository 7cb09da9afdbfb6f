"""Follow a file's git commands from each clone to the ref that it ends up on."""

import posixpath
import re
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from kmatrix.pins.known import UNKNOWN
from kmatrix.pins.text import EMPTY, LocatedText
from kmatrix.pins.uses import CLONE_BY_NAME, PinUse

# By subcommand: the options that take the next argument as their value.
_OPTIONS_WITH_VALUE = {
    "clone": "-b --branch -o --origin -c --config -j --jobs --depth --filter --reference --template"
    " --shallow-since --separate-git-dir --revision",
    "fetch": "--depth --deepen -j --jobs --filter --shallow-since",
    "checkout": "-b -B --orphan",
    "switch": "-c -C",
    "remote": "-t -m",
}
# An argument of `git checkout` that pins nothing: a file, a folder, `-`, or a form of HEAD.
_NOT_A_PIN = re.compile(r"\.(py|txt|toml|json|cu|h|hpp|cpp|sh)$|/$|^([.-]?|HEAD\W.*|HEAD)$")

_Options = dict[str, LocatedText]


@dataclass
class _Clone:
    """What the commands so far did in one clone. Each list has an item for each possible run."""

    urls: list[LocatedText] = field(default_factory=list)
    cloned: list[PinUse] = field(default_factory=list)
    fetched: list[PinUse] = field(default_factory=list)  # by the latest fetch: FETCH_HEAD
    checked_out: list[PinUse] = field(default_factory=list)
    shallow: bool = False

    def uses(self) -> list[PinUse]:
        """Return the checkouts or, if there are none, what the clone started on.

        A clone of the very ref that is checked out later counts too, as it limits that ref's form.
        """
        if not self.checked_out:
            return self.cloned
        spans = {use.ref.span for use in self.checked_out} - {None}
        return self.checked_out + [use for use in self.cloned if use.ref.span in spans]

    def urls_or_guess(self, folder: str) -> list[LocatedText]:
        """Return the clone's URLs. For one from a base image, return its folder's name."""
        return self.urls or [LocatedText.of(posixpath.basename(folder))]


@dataclass
class Clones:
    """The clones that a script, or a stage of a Dockerfile, can see."""

    _own: dict[str, _Clone] = field(default_factory=dict)  # by folder
    _inherited: dict[str, _Clone] = field(default_factory=dict)  # from the parent stage
    _all: list[_Clone] = field(default_factory=list)  # shared by all stages of a file

    def for_child_stage(self) -> "Clones":
        """Return the clones of a stage that is built on this one."""
        return Clones(_inherited=self._inherited | self._own, _all=self._all)

    def uses(self) -> list[PinUse]:
        """Return the uses of all clones, in every stage of the file."""
        return [use for clone in self._all for use in clone.uses()]

    def run(self, arguments: Sequence[LocatedText], folder: str, template: PinUse) -> None:
        """Follow `git ARGUMENTS`, run in `folder`.

        Its uses are copies of `template`, which says where the command is and when it runs.
        """
        while arguments and arguments[0].value.startswith("-"):  # git's own options
            option = arguments[0].value
            if option == "-C" and len(arguments) > 1:
                folder = resolve_path(folder, arguments[1].value)
            arguments = arguments[2:] if option in ("-C", "-c") else arguments[1:]
        if not arguments:
            return
        subcommand = arguments[0].value
        options, operands = _parse(subcommand, arguments[1:])
        if subcommand == "clone" and operands:
            self._clone(options, operands, folder, template)
        elif subcommand == "remote":
            self._remote(operands, folder)
        elif subcommand == "fetch":
            self._fetch(options, operands, folder, template)
        elif subcommand in ("checkout", "switch") or (
            subcommand == "reset" and "--hard" in options
        ):
            names_files = "--" in options and arguments[-1].value != "--"
            if len(operands) == 1 and not names_files:
                self._checkout(operands[0], folder, template)

    def _clone(
        self, options: _Options, operands: list[LocatedText], folder: str, template: PinUse
    ) -> None:
        url = operands[0]
        if len(operands) > 1:
            name = operands[1].value
        else:
            name = posixpath.basename(url.value.rstrip("/")).removesuffix(".git")
        destination = resolve_path(folder, name)
        # Two clones into one folder with no checkout in between are alternatives.
        clone = self._own.get(destination)
        if not clone or clone.checked_out:
            clone = self._new(destination)
        branch = options.get("--branch") or options.get("-b")
        ref = branch or options.get("--revision") or EMPTY
        needs_name = CLONE_BY_NAME if branch else ""
        clone.urls.append(url)
        clone.shallow = "--depth" in options
        clone.cloned.append(replace(template, target=url, ref=ref, needs_name=needs_name))

    def _remote(self, operands: list[LocatedText], folder: str) -> None:
        if len(operands) != 3 or operands[0].value not in ("add", "set-url"):
            return
        clone, new = self._at(folder), operands[2]
        in_other_arms = [url for url in clone.urls if not url.can_occur_with(new)]
        clone.urls = [*in_other_arms, new]

    def _fetch(
        self, options: _Options, operands: list[LocatedText], folder: str, template: PinUse
    ) -> None:
        clone = self._at(folder)
        names_a_ref = len(operands) > 1
        if names_a_ref or "--unshallow" in options:
            clone.shallow = False  # a checkout is no longer limited to what was cloned
        if not names_a_ref:
            return
        remote, ref = operands[0], _bare_ref(operands[-1])
        urls = [remote] if "/" in remote.value else clone.urls_or_guess(folder)
        # Forget earlier fetches, but not the other expansions of this same command.
        clone.fetched = [use for use in clone.fetched if use.command == template.command]
        for url in urls:
            clone.fetched.append(replace(template, target=url, ref=ref, needs_full_sha=True))

    def _checkout(self, written: LocatedText, folder: str, template: PinUse) -> None:
        clone = self._at(folder)
        if written.value == "FETCH_HEAD":
            clone.checked_out += clone.fetched
            return
        if _NOT_A_PIN.search(written.value):
            return
        ref = _bare_ref(written)
        needs_name = ""
        if ref.value != written.value:
            needs_name = f"`git checkout {written.value.removesuffix(ref.value)}...`"
        elif clone.shallow:
            needs_name = "a shallow clone"
        fetched = [use for use in clone.fetched if use.ref.value == ref.value]
        clone.checked_out += fetched
        urls = [use.target for use in fetched] or clone.urls_or_guess(folder)
        for url in urls:
            if url.can_occur_with(written):
                use = replace(template, target=url, ref=ref, needs_name=needs_name)
                clone.checked_out.append(use)

    def _new(self, folder: str) -> _Clone:
        clone = _Clone()
        self._all.append(clone)
        self._own[folder] = clone
        return clone

    def _at(self, folder: str) -> _Clone:
        """Return the clone that a command in `folder` acts on.

        Our paths are partly guessed, so a clone of the same name wins over one further up.
        """
        known = self._inherited | self._own
        if folder in known:
            return known[folder]
        name = posixpath.basename(folder)
        same_name = [path for path in known if posixpath.basename(path) == name]
        if same_name:
            return known[same_name[-1]]
        enclosing = [path for path in known if folder.startswith(f"{path}/")]
        if enclosing:
            return known[max(enclosing, key=len)]
        return self._new(folder)


def resolve_path(folder: str, path: str) -> str:
    """Return `path` as seen from `folder`. A leading placeholder makes it absolute."""
    return posixpath.normpath(path if path.startswith(UNKNOWN) else posixpath.join(folder, path))


def _bare_ref(ref: LocatedText) -> LocatedText:
    """Return the name in a ref or a refspec: the `v1` of `origin/v1` or `+refs/tags/v1:v1`."""
    match = re.match(r"\+?(origin/|(refs/)?tags/|refs/heads/)?(?P<name>[^:^]*)", ref.value)
    return ref.group(match, "name") if match else ref


def _parse(subcommand: str, arguments: Sequence[LocatedText]) -> tuple[_Options, list[LocatedText]]:
    """Separate a subcommand's options from its operands. A flag's value is empty."""
    takes_value = _OPTIONS_WITH_VALUE.get(subcommand, "").split()
    options: _Options = {}
    operands = []
    remaining = iter(arguments)
    for argument in remaining:
        name, equals, _ = argument.value.partition("=")
        if not name.startswith("-") or name == "-":
            operands.append(argument)
        elif equals:
            options[name] = argument.cut(len(name) + 1)
        else:
            options[name] = next(remaining, EMPTY) if name in takes_value else EMPTY
    return options, operands
