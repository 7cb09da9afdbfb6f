"""Choose, among all records of an image, those that decide its status."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace

from kmatrix.records.checks import CHECK_ORDER, CHECKS
from kmatrix.records.record import Record

# By check: its current record, or the reason why it was skipped. A check that is due is absent.
CurrentResults = dict[str, Record | str]


@dataclass(frozen=True)
class CheckKey:
    """Says which records of a check are current or, with a reason, why the check cannot run."""

    code: str = ""
    key: str = ""
    reason: str = ""

    def matches(self, record: Record) -> bool:
        """Return whether a record is current. One made on a device is, whatever the device."""
        if CHECKS[record.check].is_per_device:
            return record.code == self.code
        return record.key == self.key


def current_records(keys: Mapping[str, CheckKey], records: Iterable[Record]) -> list[Record]:
    """Return the newest current record of each check and device, in the order of the checks."""
    newest = {}
    for record in sorted(records, key=lambda record: record.created):
        if record.check in keys and keys[record.check].matches(record):
            newest[record.key] = record
    return sorted(newest.values(), key=lambda each: (CHECK_ORDER.index(each.check), each.created))


def current_results(keys: Mapping[str, CheckKey], records: Iterable[Record]) -> CurrentResults:
    """Return one record for each check that has any that is current, or else its key's reason."""
    current = current_records(keys, records)
    results: CurrentResults = {}
    for name, key in keys.items():
        own = [record for record in current if record.check == name]
        if own:
            results[name] = _merge_devices(own) if CHECKS[name].is_per_device else own[-1]
        elif key.reason:
            results[name] = key.reason
    return results


def _merge_devices(records: Sequence[Record]) -> Record:
    """Merge one check's records from several devices. `data["devices"]` has each one's figures."""
    failed = [each for each in records if any(case.status == "failed" for case in each.cases)]
    return replace(
        (failed or records)[-1],  # its log is the one to show
        cases=tuple(case for record in records for case in record.cases),
        notes=tuple(dict.fromkeys(note for record in records for note in record.notes)),
        data={"devices": [record.environment | record.data for record in records]},
    )
