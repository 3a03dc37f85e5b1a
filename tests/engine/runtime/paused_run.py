"""A program that stops in the middle of a run until it reads a line. It prints the summary and the waits reported."""

import json
import sys

from slatelab.engine import run
from slatelab.scenarios import load

reports = []


def record_progress(progress):
    if progress.partial and not any(report.partial for report in reports):
        print("running", flush=True)
        sys.stdin.readline()
    reports.append(progress)


result = run(load("session").replace(runs=int(sys.argv[1])), progress=record_progress)
waits = [report.message for report in reports if report.is_waiting]
print(json.dumps({"summary": result.summary.to_dict("records"), "waits": waits}))
