"""Fault injection for the test cluster: for each file in `faults`, one fork of Ray's client proxy exits at once."""

import os
import sys
from pathlib import Path


def exit_if_fault_pending():
    for marker in Path(sys.prefix, "faults").glob("*"):
        marker.unlink()
        os._exit(1)


if "--mode=proxy" in sys.orig_argv:
    os.register_at_fork(after_in_child=exit_if_fault_pending)
