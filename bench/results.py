"""Compare what a build with reuse gave with what a clean build gave."""

import json
from typing import Any

from bench.measure import Row, Run


def results_of(run: Run) -> set[str]:
    """Return each check's status, notes and cases in the output of `build --json`.

    The notes on what was reused are left out.
    """
    document: Any = json.JSONDecoder().raw_decode(run.text, run.text.index("{\n"))[0]
    results = set()
    for check in document["cells"][0]["checks"]:
        name = check["name"]
        # A record that is read from the store has its keys in another order than a new one.
        shares = json.dumps(check.get("shares"), sort_keys=True)
        results.add(f"{name} {check['status']} {shares}")
        results |= {f"{name} {note}" for note in check["notes"] if not note.startswith("reused ")}
        results |= {f"{name}/{case} passed" for case in check.get("also_passed", ())}
        results |= {f"{name}/{c['name']} {c.get('arch')} {c['status']}" for c in check["cases"]}
    return results


def unlike(what: str, clean: set[str], ours: set[str]) -> Row:
    """Return a row that counts the files or results that differ, and names the first."""
    differing = sorted({each.split()[0] for each in clean ^ ours})
    detail = f"of {len(clean)} {' '.join(differing[:5])}"
    return Row(f"{what} unlike a clean build's", len(differing), detail, most=0)
