"""A comparison lists the cells that changed."""

from slatelab.engine.reporting.setting_changes import tabulate_setting_changes
from slatelab.scenarios import load


def list_changes(baseline, **changes):
    table = tabulate_setting_changes(baseline, baseline.replace(**changes))
    return table[["label", "baseline", "current"]].to_numpy().tolist()


def test_changed_renamed_added_and_removed_rows_are_listed_by_cell():
    baseline = load("slate", items=[{"name": name} for name in ("Bait", "News", "Sport", "Old")])
    items = [{"name": "Bait", "appeal": 0.45}, {"name": "Politics"}, {"name": "Old"}, {"name": "Quiz", "share": 0.1}]
    changes = list_changes(baseline, items=items, erosion=0.5)
    assert changes[:3] == [
        ["Clickbait erosion (×)", "0.8", "0.5"],
        ["Item types: Bait, Click appeal", "30%", "45%"],
        ["Item types: Politics, Item type", "News", "Politics"],
    ]
    added, removed = changes[3:]
    assert added[:2] == ["Item types: Quiz", "no such row"] and added[2].endswith("Share of the catalog 10%")
    assert removed[::2] == ["Item types: Sport", "removed"]


def test_reordered_rows_still_count_as_a_change():
    baseline = load("slate")
    assert len(list_changes(baseline, segments=baseline.segments[::-1])) == 1


def test_only_the_changed_entries_of_a_list_are_listed():
    baseline = load("pacing", traffic=[1] * 24)
    assert list_changes(baseline, traffic=[1, 5, *[1] * 22]) == [["Traffic by hour: entry 2", "1", "5"]]
