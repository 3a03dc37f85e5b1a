"""The views of the two-item and RecSim studies, and the tiles that rank a session study's policies."""

from slatelab.dashboard.charts.session_cards import (
    build_clickbait_card,
    build_cumulative_value_card,
    build_end_patience_card,
    build_patience_card,
    build_returns_card,
    build_summary_card,
    build_survival_card,
)
from slatelab.dashboard.charts.session_training import TRAINING_SECTION
from slatelab.dashboard.charts.session_trajectory import TRAJECTORY_SECTION
from slatelab.dashboard.charts.view import Card, Section, Tile, View
from slatelab.engine.core.labels import RATE_FORMAT
from slatelab.engine.core.result import Result
from slatelab.engine.reporting.sessions import find_blind_alternative, format_lead
from slatelab.engine.studies.sessions.summary import SessionFindings

_METHOD = r"""
A user has a patience $p \le 1$. Each step shows one item with appeal $a$, which is clicked with probability
$a\,(f + (1 - f)\,p)$, where $f$ is the clicking left at no patience. Clicked or not, clickbait then lowers $p$ by its
harm × the erosion, and a quality item raises it. The user churns when $p \le 0$.

The headline is decided by the **discounted value** $\sum_t \gamma^t\,\text{click}_t$.

- **Greedy CTR** serves the item that is likelier to be clicked now.
- **Lookahead** adds $\gamma \times \text{price of patience} \times \max(0,\ p + \text{the item's effect})$.
- **Quality first** never serves clickbait.
- **Optimal** is solved exactly by dynamic programming. It is an upper bound, so it is never named the winner.
- **Trained** is learned by REINFORCE, and judged on users whom it has never met.

All policies meet the same users with the same luck, so their differences are measured pair by pair.
"""
_CHOC_KALE_METHOD = r"""
This is the long-term-satisfaction model of Google's RecSim (Ie et al. 2019), kept as an outside check. Each step draws
10 items with clickbait $c \sim U(0, 1)$, and the user consumes the policy's pick. Satisfaction is
$s = \text{sigmoid}(\text{sensitivity} \times x)$, the reward is $\exp N(s\,(4 + c),\ 1)$, and the exposure moves by
$x \leftarrow 0.7\,x - 2\,(c - 0.5) + N(0,\ 0.05^2)$. Total engagement is the plain sum of the rewards.

The charts call $x$ patience, scaled so that $\pm 1 / 0.3$ is 0 to 1, and call an item clickbait if $c > 0.5$.
"""


def build_ranking_tiles(result: Result[SessionFindings]) -> list[Tile]:
    """The winner's lead in `result`, then the primary metric of the winner, of its rival and of any oracle."""
    findings, labels, metric = result.findings, result.labels, result.labels.get_format(result.primary_metric)
    tiles, subjects = [], [findings.winner, *findings.tied[:1]]
    if lead := findings.lead:
        gain, interval = format_lead(result, lead)
        help = f"In {metric.label.lower()}, with its 95% interval. {metric.help}"
        tiles.append(Tile(f"Gain over {labels.get_label(lead.rival)}", f"+{gain}", interval, help))
        subjects = [findings.winner, lead.rival]
        if alternative := find_blind_alternative(result):
            subjects[0], share = alternative
            tiles = [
                Tile(
                    f"Gain with {labels.get_label(subjects[0])}",
                    RATE_FORMAT.format_value(share.value, signed=True),
                    RATE_FORMAT.format_interval(share),
                    help,
                ),
                Tile(f"Gain with {labels.get_label(findings.winner)}", f"+{gain}", "if patience were known", help),
            ]
    oracles = [each for each in result.metadata.oracle_subjects if (each, result.primary_metric) in result.estimates]
    for subject in dict.fromkeys([*subjects, *oracles]):
        value = metric.format_value(result.estimate(subject, result.primary_metric).value)
        label = labels.get_label(subject) + " (the ceiling)" * (subject in oracles)
        tiles.append(Tile(label, value, f"{metric.label.lower()} per user", metric.help))
    return tiles[:4]


def _build_overview_cards(result: Result) -> list[Card]:
    summary = build_summary_card(result, ("return", "clicks", "length", "churn_rate"))
    return [build_cumulative_value_card(result), build_survival_card(result), summary]


def _build_patience_cards(result: Result) -> list[Card]:
    return [
        build_patience_card(result),
        build_end_patience_card(result),
        build_clickbait_card(result),
        build_returns_card(result),
    ]


VIEW = View(
    "What does chasing clicks cost?",
    build_ranking_tiles,
    (
        Section("Overview", _build_overview_cards),
        TRAJECTORY_SECTION,
        Section("Within a session", _build_patience_cards),
        TRAINING_SECTION,
    ),
    _METHOD,
)


def _build_choc_kale_cards(result: Result) -> list[Card]:
    builders = [
        build_cumulative_value_card,
        build_returns_card,
        build_patience_card,
        build_clickbait_card,
    ]
    return [*(build(result) for build in builders), build_summary_card(result, ("return",))]


CHOC_KALE_VIEW = View(
    "Chocolate (clickbait) or kale: which earns more?",
    build_ranking_tiles,
    (
        Section("Overview", _build_choc_kale_cards),
        TRAJECTORY_SECTION,
        TRAINING_SECTION,
    ),
    _CHOC_KALE_METHOD,
)
