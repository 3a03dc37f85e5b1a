"""Item types fill the catalog by their shares."""

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from slatelab.engine.environments.sessions.slate import SlateEnvironment, apportion_item_types
from slatelab.scenarios import load


@given(st.integers(1, 50), st.integers(1, 2000))
def test_equal_shares_take_turns_as_in_scenarios_without_shares(type_count, item_count):
    types = apportion_item_types([1 / type_count] * type_count, item_count)
    assert types.tolist() == [item % type_count for item in range(item_count)]


@given(st.lists(st.integers(0, 1000), min_size=1, max_size=20).filter(any), st.integers(1, 60))
def test_apportionment_matches_awarding_one_item_at_a_time(shares, item_count):
    counts = np.bincount(apportion_item_types(shares, item_count), minlength=len(shares))
    assert counts.sum() == item_count
    # No type has a better claim to one more item than another had to its last.
    weakest_claim = min(share / (count - 0.5) for share, count in zip(shares, counts, strict=True) if count)
    assert max(np.array(shares) / (counts + 0.5)) <= weakest_claim * (1 + 1e-12)


def test_types_without_a_share_split_the_rest():
    items = [{"name": name, "topic": name} for name in "abc"]
    scenario = load("slate", items=[items[0] | {"share": "10%"}, *items[1:]], catalog_size=1000)
    assert np.bincount(SlateEnvironment.from_scenario(scenario).catalog.topic).tolist() == [100, 450, 450]
