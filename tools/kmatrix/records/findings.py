"""How a record of the contract check says what it found for each engine.

Each case names its engine by a title, such as "vllm-0.35" or "vllm in the image", and the record's
`data["engines"]` has the facts about each title. Older records have only the text of their cases,
so this module also recovers the same fields from that.
"""

import re
from dataclasses import dataclass, replace

from kmatrix.records.record import Case, Record

_OLD_FINDING = re.compile(
    r"(?P<engine>[^,\n]*), (?:(?P<file>[^\n]*?):(?P<line>\d{1,9}): )?",
)
_OLD_USES = re.compile(r" has (\d{1,9}) uses of ")
_OLD_INSTALLED = " in the image"


@dataclass(frozen=True)
class EngineFacts:
    """What the contract check learned about one engine."""

    name: str  # the matrix's name for it or, if it is installed, its package's
    installed: bool = False
    package: str = ""  # the package that was found in its source, if that could be read
    uses: int | None = None  # how often it uses the library, if that could be read


@dataclass(frozen=True)
class ContractFindings:
    """The cases of a contract record, and the engines that they are about."""

    cases: tuple[Case, ...]
    engines: dict[str, EngineFacts]  # by title

    @classmethod
    def of(cls, record: Record) -> "ContractFindings":
        """Read a record of any release."""
        try:
            engines = {title: _read_facts(facts) for title, facts in record.data["engines"].items()}
        except (AttributeError, KeyError, TypeError):
            engines = _facts_from_text(record.cases)
        return cls(tuple(with_engine(case) for case in record.cases), engines)

    def about(self, title: str) -> list[Case]:
        """Return the cases about one engine."""
        return [case for case in self.cases if case.engine == title]


def finding_reason(engine: str, file: str, line: int | None, message: str) -> str:
    """Return the full text of a finding: where it is, and then what is wrong."""
    return f"{engine}, {file}:{line}: {message}" if file else f"{engine}, {message}"


def finding_message(case: Case) -> str:
    """Return what is wrong, for a table that shows the finding's engine and place apart."""
    return case.reason.removeprefix(finding_reason(case.engine, case.file, case.line, ""))


def with_engine(case: Case) -> Case:
    """Return a contract case with `engine`, `file` and `line`, which an old one has only as text.

    The patterns match what earlier releases wrote, so they must not follow a change of wording.
    """
    if case.engine:
        return case
    if case.status != "failed":
        return replace(case, engine=case.name)
    match = _OLD_FINDING.match(case.reason)
    if not match:
        return case
    line = int(match["line"]) if match["line"] else None
    return replace(case, engine=match["engine"], file=match["file"] or "", line=line)


def _read_facts(value: dict[str, object]) -> EngineFacts:
    """Read stored facts, which another machine may have written."""
    uses = value["uses"]
    return EngineFacts(
        name=str(value["name"]),
        installed=bool(value["installed"]),
        package=str(value["package"]),
        uses=uses if isinstance(uses, int) else None,
    )


def _facts_from_text(cases: tuple[Case, ...]) -> dict[str, EngineFacts]:
    """Recover the facts from an old record, in which an engine's own case bears its title."""
    engines: dict[str, EngineFacts] = {}
    for case in cases:
        uses = _OLD_USES.search(case.reason)
        facts = EngineFacts(
            name=case.name.removesuffix(_OLD_INSTALLED),
            installed=case.name.endswith(_OLD_INSTALLED),
            uses=int(uses[1]) if uses else None,
        )
        engines.setdefault(case.name, facts)
    return engines
