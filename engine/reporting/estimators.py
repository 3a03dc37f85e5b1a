"""The text of the off-policy estimators: their labels, why one is recommended, and why an estimate is not trusted."""

import math
from collections.abc import Iterable

from slatelab.engine.core.diagnostics import Diagnostic
from slatelab.engine.core.labels import Labels, MetricFormat
from slatelab.engine.ope.differences_in_q import MAX_STEP_DIVERGENCE
from slatelab.engine.ope.estimators import DIFFERENCES_IN_Q, ESTIMATORS
from slatelab.engine.ope.feedback import FeedbackKind, Weighting
from slatelab.engine.ope.overlap import MIN_CLUSTERS, MIN_EFFECTIVE_SIZE, MIN_REWARDED
from slatelab.engine.ope.ranking.values import CLICK_MODEL_DR
from slatelab.engine.ope.recommendation import SelectionReason
from slatelab.engine.reporting.reporter import Messages, format_diagnostic

EPISODE_NOUNS: dict[FeedbackKind, str] = {"one_step": "row", "slate": "slate", "sequential": "session"}


def _create_format_pair(name: str, label: str, help: str) -> dict[str, MetricFormat]:
    """The formats of the estimator `name` and of its self-normalized form."""
    normalized_help = f"{label} with weights scaled to average 1: a little bias for much less noise."
    return {name: MetricFormat(label, help), f"sn{name}": MetricFormat(f"{label}, normalised", normalized_help)}


# The label and help of every estimator in `ESTIMATORS`, by name.
ESTIMATOR_FORMATS: dict[str, MetricFormat] = {
    **_create_format_pair(
        "ips", "IPS", "Each reward, weighted by how much likelier the candidate is to take that action."
    ),
    "dm": MetricFormat("Direct method", "The reward model's prediction alone: steady, but wrong if it is."),
    **_create_format_pair("dr", "Doubly robust", "The reward model, corrected by its weighted errors."),
    "clipped_ips": MetricFormat("Clipped IPS", "IPS with a cap on the weights."),
    "switch_dr": MetricFormat("Switch DR", "Doubly robust, with heavy rows left to the model."),
    "shrunk_dr": MetricFormat("Shrunk DR", "Doubly robust, with heavy weights shrunk smoothly."),
    **_create_format_pair(
        "sips", "Whole-slate IPS", "Weights the whole list. Assumes nothing about how people browse."
    ),
    **_create_format_pair("iips", "Item IPS", "Weights each item alone. Assumes that items do not affect each other."),
    **_create_format_pair(
        "rips", "Top-down IPS", "Weights the list down to each item. Assumes that people read from the top."
    ),
    **_create_format_pair("cascade_dr", "Cascade-DR", "Top-down IPS on a reward model's errors."),
    **_create_format_pair("tis", "Whole-session IPS", "Weights each session by all its steps."),
    **_create_format_pair("pdis", "Per-step IPS", "Weights each reward by the steps that led to it."),
    CLICK_MODEL_DR: MetricFormat(
        "Click-model doubly robust", "A click model's prediction, corrected by its errors on the items that were shown."
    ),
    DIFFERENCES_IN_Q: MetricFormat(
        "Differences-in-Q",
        "Adds up what each choice, and each pair of choices, does to the rest of its session: a little bias for much "
        "less noise.",
    ),
}

_SELECTION_REASONS: dict[SelectionReason, str] = {
    "model_required": "it starts from the reward model, and the weights correct the model where it is wrong",
    "model_narrower": "the reward model narrows the interval, and the weights correct the model where it is wrong",
    "model_not_narrower": "it needs only the logged probabilities, and the reward model did not narrow the interval",
    "no_model": "it needs only the logged probabilities, and is steadier than its plain form",
    "long_sessions": (
        "the sessions are too long to weight precisely as a whole, so it adds up what each choice and each pair of "
        "choices does to the rest of its session, and widens the interval for what that leaves out"
    ),
}
_SLATE_ASSUMPTIONS: dict[Weighting | None, str] = {
    "whole": "It weights whole slates, so it assumes nothing about how people browse.",
    "prefix": "It assumes that people read from the top: an item's reward does not depend on the items below it.",
    "marginal": "It assumes that an item's reward does not depend on the other items shown.",
}


def describe_selection(estimator: str, reason: SelectionReason) -> str:
    """The `estimator` and `selection_reason` of a PolicyEvaluation, and what a slate estimator assumes."""
    sentence = f"The estimate is “{ESTIMATOR_FORMATS[estimator].label}”: {_SELECTION_REASONS[reason]}."
    slate_estimator = ESTIMATORS["slate"].get(estimator)
    return f"{sentence} {_SLATE_ASSUMPTIONS[slate_estimator.weighting]}" if slate_estimator else sentence


def format_reasons(diagnostics: Iterable[Diagnostic]) -> str:
    """The overlap `diagnostics` of a PolicyEvaluation as one paragraph, which is empty if there are none."""
    return " ".join(map(format_diagnostic, diagnostics))


def _describe_effective_size(labels: Labels, kind: FeedbackKind, episode_count: int, effective_size: float) -> str:
    return (
        f"The log's {episode_count:,} {EPISODE_NOUNS[kind]}s are worth about {max(1, math.floor(effective_size))} of "
        f"the candidate's own, and {MIN_EFFECTIVE_SIZE} are needed."
    )


def _describe_mean_weight(labels: Labels, mean_weight: float) -> str:
    cause = "the logging policy rarely or never does some of what the candidate does, or " if mean_weight < 1 else ""
    return f"The weights average {mean_weight:.3g} and should average 1: {cause}the probabilities are wrong."


MESSAGES: Messages = {
    "no_overlap": lambda labels, kind: (
        f"No {EPISODE_NOUNS[kind]} in the log is one that the candidate could have produced."
    ),
    "low_effective_size": _describe_effective_size,
    "few_clusters": lambda labels, effective_clusters: (
        f"The estimate rests on about {min(round(effective_clusters), MIN_CLUSTERS - 1)} independent units, "
        f"and {MIN_CLUSTERS} are needed."
    ),
    "unsupported_actions": "The candidate spends {share:.0%} of its choices on actions the log never has.",
    "mean_weight": _describe_mean_weight,
    "dominant_weight": lambda labels, kind, share: f"One {EPISODE_NOUNS[kind]} holds {share:.0%} of all the weight.",
    "few_rewards": lambda labels, kind, rewarded_count: (
        f"Of the {EPISODE_NOUNS[kind]}s that count for this candidate, {rewarded_count} had a reward, "
        f"and {MIN_REWARDED} are needed."
    ),
    "dominant_reward": lambda labels, kind, share: f"One {EPISODE_NOUNS[kind]} makes up {share:.0%} of the estimate.",
    "distant_target": lambda labels, divergence: (
        f"The candidate is too far from the logging policy to add up its changes step by step: their divergence is "
        f"{divergence:,.2f} per step, and the limit is {MAX_STEP_DIVERGENCE:.2f}. Try a smaller change."
    ),
    "weight_growth": (
        "The weights multiply so fast along a session that the log cannot judge its late steps, which hold {share:.0%} "
        "of the reward."
    ),
    "slow_convergence": (
        "The effects of single choices depend too much on each other to be added up step by step. Try a smaller change."
    ),
    "partial_demotion": (
        "On {share:.0%} of the rows that show a demoted type, the logging policy had no alternative. The cut leaves "
        "those as they are."
    ),
    "random_serving_assumed": (
        "The log has no propensities, so each type is taken to be served at random, as often as in the whole log. If "
        "your ranker serves different users differently, that can fake an effect, so no candidate is called better."
    ),
    "adaptive_serving": (
        "Serving was not random: what was shown depends on the session so far. Log the propensities, or use traffic "
        "that was served at random."
    ),
    "expansion_assumed": (
        "Differences-in-Q counts the effects of single choices and of pairs. The interval allows up to {margin:,g} "
        "for longer combinations, by what the log shows of them. It cannot allow for a large effect that only a long, "
        "rare run of choices has."
    ),
    "heavy_tail": (
        "'{column}' has a heavy tail (Pareto k {shape:.2f}): rare large values that the log may have missed could "
        "change the result, so the intervals are widened. For a narrower answer, cap '{column}' at an amount that "
        "several rows reach, or state the most that a row can earn ('reward_range')."
    ),
}
