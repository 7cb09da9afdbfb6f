#!/bin/sh
exec python3 -B "${0%/*}/alias_copies.py"
