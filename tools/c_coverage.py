"""Sums up gcov's JSON on stdin. A line of a kernel counts once, however many times it is compiled."""

import json
import os
import sys
from collections import Counter

LEAST_PERCENT = 95

runs: Counter[tuple[str, int]] = Counter()
for report in map(json.loads, sys.stdin):
    for file in report["files"]:
        path = os.path.normpath(file["file"])
        for line in file["lines"] if path.startswith(("csrc/", "mlpfast/")) else []:
            runs[path, line["line_number"]] += line["count"]

missed = sorted(place for place, count in runs.items() if not count)
for path, number in missed:
    print(f"never run: {path}:{number}")
percent = 100 * (1 - len(missed) / len(runs))
print(f"{len(runs) - len(missed)} of {len(runs)} lines of C ran: {percent:.1f} %")
sys.exit(percent < LEAST_PERCENT)
