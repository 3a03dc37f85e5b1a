"""Save from two processes at once: `concurrent_saves.py ROUNDS kill|finish`. Each completed save prints its id.

With `kill`, both get SIGKILL in each round: in odd rounds during a transaction, and otherwise at a random time.
"""

import os
import random
import signal
import sys
import time
from itertools import count

from slatelab.dashboard.state import log_store, saved_store
from slatelab.dashboard.state.saved_database import get_database_path
from slatelab.engine.data import Upload

SAVES_PER_ROUND = 15


def start_saver(indices):
    if process_id := os.fork():
        return process_id
    for _ in indices:
        entry = saved_store.create_entry("title", "evaluate", saved_store.OPERATOR, log_id=log_store.create_log_id())
        snapshot = random.Random(entry.id).randbytes(30_000).hex()
        saved_store.save_entry(entry, snapshot, None, Upload("log.csv", entry.id.encode()))
        os.write(1, f"saved {entry.id}\n".encode())
    os._exit(0)


def wait_for_transaction(journal):
    deadline = time.monotonic() + 10
    while not journal.exists() and time.monotonic() < deadline:
        pass


should_kill, journal_path = sys.argv[2] == "kill", get_database_path().with_suffix(".sqlite3-journal")
for round_index in range(int(sys.argv[1])):
    process_ids = [start_saver(count() if should_kill else range(SAVES_PER_ROUND)) for _ in range(2)]
    if should_kill:
        time.sleep(random.Random(round_index).uniform(0, 0.08))
        if round_index % 2:
            wait_for_transaction(journal_path)
        for process_id in process_ids:
            os.kill(process_id, signal.SIGKILL)
    for process_id in process_ids:
        assert os.waitstatus_to_exitcode(os.waitpid(process_id, 0)[1]) == (-signal.SIGKILL if should_kill else 0)
    if journal_path.exists():
        os.write(1, b"interrupted transaction\n")
