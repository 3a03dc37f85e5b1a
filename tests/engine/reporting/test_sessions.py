"""Wording snapshots."""

import re
from dataclasses import replace

import pytest

from slatelab.engine.reporting.reporter import describe_result
from slatelab.engine.stats.intervals import Estimate
from slatelab.engine.studies.sessions.summary import Payback


def mask_numbers(text):
    """`text` with # for each decimal number, since the studies' own tests check those."""
    return re.sub(r"\d+\.\d+", "#", text)


@pytest.mark.parametrize(
    ("preset", "settings", "expected"),
    [
        (
            "session",
            {},
            [
                "Choose Lookahead or Quality first: they cannot be told apart, at #% more discounted value than "
                "Greedy CTR, which loses every user after step 5.",
                "Lookahead reads each user's true patience, which a real product can only guess; the best policy that"
                " does not is Quality first.",
                "Lookahead reaches #% of the best possible.",
            ],
        ),
        (
            "session",
            {"erosion": 0.25, "gamma": 0.8, "policies": "greedy,quality"},
            [
                "Keep Greedy CTR: it earns #% more discounted value than Quality first.",
                "Judging by clicks names another winner: Quality first, with # against #.",
            ],
        ),
        (
            "session",
            {"erosion": 0},
            [
                "Choose Greedy CTR or Lookahead: they tie, at # per user in discounted value.",
                "Greedy CTR is within #% of the best possible.",
            ],
        ),
        ("session", {"policies": "optimal"}, ["Optimal earns # per user in discounted value."]),
        (
            "session",
            {"quality_appeal": 0, "policies": "greedy,quality"},
            ["Keep Greedy CTR: it earns # more discounted value than Quality first."],
        ),
        (
            "session",
            {"policies": "greedy,lookahead"},
            [
                "Choose Lookahead: it earns #% more discounted value than Greedy CTR, which loses every user after "
                "step 5.",
                "Lookahead reads each user's true patience, which a real product can only guess; the best policy that"
                " does not is Greedy CTR.",
            ],
        ),
        (
            "demote-clickbait",
            {},
            [
                "Go ahead: demoting clickbait by 30% (today: 0%) gains #% in value over 30 days, and pays back on day"
                " 4.",
                "It lowers the click rate from #% to #% at first.",
            ],
        ),
        (
            "demote-clickbait",
            {"objective": "session"},
            [
                "Keep Greedy CTR: it earns #% more discounted value than Demote clickbait.",
                "Judging by 30-day value names another winner: Demote clickbait, with # against #.",
                "Counting who comes back, demoting clickbait by 30% (today: 0%) gains #% in value over 30 days, and "
                "pays back on day 4.",
            ],
        ),
    ],
)
def test_headline_and_detail_wording(run_preset, preset, settings, expected):
    result = run_preset(preset, **{"runs": 2000} | settings)
    assert [mask_numbers(text) for text in (result.headline, *result.details)] == expected


@pytest.mark.parametrize(
    ("gain", "day", "decision", "ending"),
    [
        (3, Estimate(3, 2, 4), "Go ahead", "gains 30.0% in value over 30 days, and pays back on day 3."),
        (3, Estimate(1, 1, 1), "Go ahead", "and is ahead from day 1."),
        (0.5, None, "Too close to call", "makes no clear difference to the value over 30 days."),
        (-3, None, "Do not go ahead", "loses 30.0% in value over 30 days."),
    ],
)
def test_headline_states_each_payback_outcome(run_preset, gain, day, decision, ending):
    result, gain = run_preset("demote-clickbait", runs=10), Estimate(gain, gain - 1, gain + 1)
    payback = Payback((0.2, 0.19), Estimate(-0.05, -0.06, -0.04), Estimate(*(end / 10 for end in gain)), gain, day)
    headline = describe_result(replace(result, findings=replace(result.findings, payback=payback))).headline
    assert headline.startswith(f"{decision}: ") and headline.endswith(ending)


@pytest.mark.parametrize(
    ("current", "proposed", "cap", "label", "opening"),
    [
        (0.5, 0.3, None, "Demote less", "Reducing the cut in clickbait's score from today's 50% to 30% gains"),
        (0.1, 0.3, 3, "Demote more", "Raising the cut in clickbait's score from today's 10% to 30% gains"),
        (0, 0, 1, "Demote clickbait", "Capping clickbait at 1 per slate"),
        (0.3, 0.3, None, "The proposal", "Keeping today's 30% cut in clickbait's score changes neither the click rate"),
        (0.3, 0.3, 0, "Demote more", "Keeping today's 30% cut in clickbait's score, with a cap at 0 per slate,"),
        (0.3, 0.2, 0, "The proposal", "Reducing the cut in clickbait's score from today's 30% to 20%, with a cap at 0"),
    ],
)
def test_proposal_is_described_as_a_change_from_the_current_demotion(
    run_preset, current, proposed, cap, label, opening
):
    result = run_preset("demote-clickbait", demotion_today=current, demotion=proposed, bait_cap=cap, runs=4000)
    assert result.headline.partition(": ")[2].capitalize().startswith(opening)
    assert result.labels.get_label("demote") == label


def test_sweep_across_the_current_demotion_uses_the_generic_label(run_preset):
    result = run_preset("demote-clickbait", demotion_today=0.5, sweep={"demotion": [0.3, 0.7]}, runs=200)
    assert result.labels.get_label("demote") == "The proposal"


def test_winner_that_reads_patience_is_not_recommended_over_one_that_a_product_can_run(run_preset):
    result = run_preset("slate", policies="greedy,demote,lookahead", runs=2000)
    greedy, demote = (result.estimate(subject, "return").value for subject in ("greedy", "demote"))
    assert result.findings.winner == "lookahead"
    assert result.headline.startswith(f"Choose Demote clickbait: it earns {demote / greedy - 1:.1%} more")
