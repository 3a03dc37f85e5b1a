"""Convert the events of Vowpal Wabbit's DSJSON into rows with the column names that `evaluate` and `screen` read."""

import re
from collections.abc import Iterable, Iterator
from typing import Any

from slatelab.engine.core.diagnostics import Diagnostic, create_note
from slatelab.scenarios.errors import InputError

type Record = tuple[int, dict[str, Any]]  # An object, after its line number.

_SAMPLE_BYTES = 2**20
_LABEL_KEYS = re.compile(rb'"(_label_probability|_outcomes)"\s*:')
_RENAMED_KEYS = {"Timestamp": "timestamp", "EventId": "event_id"}
_FORMAT_KEYS = {"a", "p", "c", "o", "pdrop", "Version", "VWState", "DeferredAction"}  # And any that starts with "_".


def is_dsjson(block: bytes) -> bool:
    """Whether the first `block` of a file of JSON Lines has the labels of DSJSON."""
    sample = block[:_SAMPLE_BYTES]
    return b'"_label_cost"' in sample and bool(_LABEL_KEYS.search(sample))


class DsjsonConverter:
    """Converts the events of one file. A conditional contextual bandit's event gives one row for each slot."""

    def __init__(self) -> None:
        self._inactive_count = self._observation_count = 0
        self._is_sampled = False

    def convert_events(self, events: Iterable[Record]) -> Iterator[Record]:
        """The rows of `events`. Those marked `_skipLearn` were never shown, so they are left out."""
        for line, event in events:
            if event.get("_skipLearn"):
                self._inactive_count += 1
            elif "RewardValue" in event and "c" not in event:
                self._observation_count += 1
            else:
                try:
                    yield from ((line, row) for row in self._convert_event(event, line))
                except TypeError, LookupError, AttributeError:
                    raise InputError(f"Row {line} is not a DSJSON event: a label has the wrong type.") from None

    def list_unused_columns(self) -> list[str]:
        """The columns that say nothing about the events so far."""
        return [] if self._is_sampled else ["sample_weight"]

    def list_notes(self) -> list[Diagnostic]:
        """What the conversion of the events so far has decided."""
        counts = {"inactive_count": self._inactive_count, "observation_count": self._observation_count}
        return [create_note("data.dsjson", is_sampled=self._is_sampled, **counts)]

    def _convert_event(self, event: dict[str, Any], line: int) -> list[dict[str, Any]]:
        if not 0 <= (drop_probability := event.get("pdrop") or 0) < 1:
            raise InputError(f"Row {line} has 'pdrop' {drop_probability}, which is outside [0, 1).")
        self._is_sampled |= drop_probability > 0
        shared: dict[str, Any] = {"sample_weight": 1 / (1 - drop_probability)}
        shared |= {_RENAMED_KEYS.get(key, key): value for key, value in event.items() if _is_user_key(key)}
        shared |= {"context": _extract_features(event.get("c") or {})}
        if "_outcomes" not in event:
            action, probability = event.get("_label_Action"), event.get("_label_probability")
            return [_create_row(event.get("_label_cost"), event.get("a"), event.get("p"), action, probability) | shared]
        if "_label_cost" in event:
            raise InputError(f"Row {line} has one cost for a whole slate. Slatelab needs a cost for each slot.")
        shared["slate_id"] = shared.pop("event_id", line)
        return [
            _create_row(slot.get("_label_cost"), slot["_a"], slot["_p"]) | {"position": position} | shared
            for position, slot in enumerate(event["_outcomes"], 1)
        ]


def _create_row(
    cost: Any, ranking: Any, probabilities: Any, action: Any = None, probability: Any = None
) -> dict[str, Any]:
    """`ranking` and `probabilities` start with the chosen action, which `action` and `probability` may repeat."""
    ranking, probabilities = (each if isinstance(each, list) else [each] for each in (ranking, probabilities))
    row = {
        "action": ranking[0] if action is None else action,
        "reward": None if cost is None else 0.0 - cost,
        "propensity": probabilities[0] if probability is None else probability,
    }
    return row | ({"action_count": len(ranking)} if ranking != [None] else {})


def _is_user_key(key: str) -> bool:
    return key not in _FORMAT_KEYS and not key.startswith("_")


def _extract_features(namespace: dict[str, Any]) -> dict[str, Any]:
    """The shared features of `namespace`. Those of the actions and slots are under `_multi` and `_slots`."""
    features = {}
    for key, value in namespace.items():
        if isinstance(value, list) and all(isinstance(each, dict) for each in value):
            value = {name: feature for each in value for name, feature in each.items()}
        if not key.startswith("_"):
            is_vector = isinstance(value, list)
            value = {str(index): each for index, each in enumerate(value)} if is_vector else value
            features[key] = _extract_features(value) if isinstance(value, dict) else value
    return features
