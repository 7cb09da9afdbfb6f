"""A stand-in for `gh`, which keeps issues, pull requests and its writes in the file $GH_STATE."""

import argparse
import json
import os
import sys
from pathlib import Path


def main(state):
    """Carry out the command line on `state`."""
    parser = argparse.ArgumentParser(allow_abbrev=False)
    parser.add_argument("kind", choices=("auth", "issue", "pr"))
    parser.add_argument("verb", choices=("setup-git", "list", "create", "edit", "close"))
    parser.add_argument("number", nargs="?", type=int)
    for flag in ("state", "head", "base", "limit", "json", "title", "body-file", "comment"):
        parser.add_argument(f"--{flag}")
    args = parser.parse_args()
    threads = state["threads"]
    if args.kind == "issue" and state.get("is_fork"):
        sys.exit("the 'someone/kernels' repository has disabled issues")
    if args.verb == "list":
        found = [t for t in threads if (t["kind"], t["state"]) == (args.kind, args.state)]
        found = [t for t in found if args.head in (None, t["head"])]
        return print(json.dumps([{key: t[key] for key in args.json.split(",")} for t in found]))
    if args.kind == "auth":
        return None
    state["writes"].append(f"{args.kind} {args.verb}")
    if state.get("is_fork"):
        sys.exit("GitHub Actions is not permitted to create or approve pull requests")
    if args.verb == "create":
        threads.append({"kind": args.kind, "number": len(threads) + 1, "head": args.head})
        threads[-1] |= {"state": "open", "author": {"is_bot": True}}
    thread = threads[(args.number or len(threads)) - 1]
    assert thread["kind"] == args.kind
    if args.verb == "close":
        return thread.update(state="closed")
    return thread.update(title=args.title, body=sys.stdin.read())


if __name__ == "__main__":
    assert os.environ["GH_TOKEN"]
    file = Path(os.environ["GH_STATE"])
    content = json.loads(file.read_text())
    try:
        main(content)
    finally:
        file.write_text(json.dumps(content))
