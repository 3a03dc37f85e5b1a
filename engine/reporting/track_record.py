"""The text of offline estimates against measured effects, over many tests."""

import math

from slatelab.engine.text import format_count
from slatelab.engine.whatif.track_record import TestedPrediction, compute_realized_share

_MIN_ARMS_FOR_SLOPE = 3


def describe_track_record(tested: list[TestedPrediction]) -> str:
    """How far the predictions in `tested` held."""
    consistent_count, share = sum(each.is_consistent for each in tested), compute_realized_share(tested)
    agreement = f"The offline estimate held in {consistent_count} of {format_count(len(tested), 'tested arm')}"
    if len(tested) < _MIN_ARMS_FOR_SLOPE or math.isnan(share):
        return f"{agreement}, which is too few to say how far to trust the next one."
    if share < 0:
        return f"{agreement}, and overall the measured effects went the other way."
    return f"{agreement}, and overall the tests measured {share:.0%} of the predicted effect."
