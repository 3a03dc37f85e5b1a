"""The text about the click model of a ranking log: which it is and why, and what identifies its position bias."""

from collections.abc import Mapping

from slatelab.engine.analyses.decisions.ranking.findings import MIN_CHOICE_SCORE, ClickModelSummary
from slatelab.engine.core.labels import Labels
from slatelab.engine.ope.ranking.click_models import ClickModelName
from slatelab.engine.ope.ranking.fitting import SourceStatus
from slatelab.engine.ope.ranking.position_bias import PairSource
from slatelab.engine.reporting.reporter import Messages
from slatelab.engine.text import capitalize_first, format_list

MODEL_LABELS: dict[ClickModelName, str] = {"pbm": "position-based", "cascade": "cascade"}
SOURCE_LABELS: dict[PairSource, str] = {
    "shuffles": "shuffled requests",
    "swaps": "random swaps",
    "near_ties": "near ties in the logging policy's score",
    "repeats": "the same query and item at several positions",
}
_UNBALANCED_CAUSES: dict[PairSource, str] = {
    "shuffles": "the randomized requests are not uniform shuffles, and there is no logging score to allow for that",
    "swaps": "in the randomized requests, the order follows something beyond the logging policy's score",
    "near_ties": "the order of near ties follows something beyond the logging policy's score, which may be rounded",
    "repeats": "an item is shown higher when it scores higher, so the ranking is personalized",
}


def describe_status(source: PairSource, status: SourceStatus) -> str:
    """Whether and why the pairs of `source` were used, by their `status`, as a phrase."""
    return {
        "used": "used",
        "absent": "the log has too few",
        "unsorted": "many requests are not sorted by the logging policy's score, and are not marked as randomized",
        "unbalanced": _UNBALANCED_CAUSES[source],
        "contradicted": "they disagree with the other evidence",
    }[status]


def describe_click_model(model: ClickModelSummary) -> dict[str, str]:
    """The `source` entries of a result that rests on `model`."""
    choice, other = model.choice, next(name for name in MODEL_LABELS if name != model.name)
    behavior = {
        "pbm": "A position is examined equally often, whatever is shown above it.",
        "cascade": f"Users read from the top, and {model.satisfaction:.0%} stop after a click.",
    }
    fit = (
        "about as well as"
        if choice.score < MIN_CHOICE_SCORE
        else "better than"
        if choice.best == model.name
        else "worse than"
    )
    losses = f"log loss {choice.log_losses[model.name]:.3f} against {choice.log_losses[other]:.3f}"
    sources = format_list((SOURCE_LABELS[source] for source in model.sources), format_item=str)
    features = f", and {format_list(model.features, max_count=8)}" * bool(model.features)
    return {
        "Click model": (
            f"{capitalize_first(MODEL_LABELS[model.name])}: it fits held-out requests {fit} the {MODEL_LABELS[other]} "
            f"model ({losses}). {behavior[model.name]}"
        ),
        "Position bias": f"From {sources}." if sources else "Nothing in the log identifies it.",
        "Relevance": f"Predicted from the rankers' scores{features}.",
    }


def _describe_unidentified(labels: Labels, statuses: Mapping[PairSource, SourceStatus], has_score: bool) -> str:
    causes = [
        describe_status(source, status) for source, status in statuses.items() if status not in ("used", "absent")
    ]
    cause = causes[0] if causes else "it has no near ties, no randomized requests and no item at several positions"
    advice = "" if has_score else " Logging the score by which today's ranker sorts may be enough."
    advice += " Leave out rows that are pinned to a position, such as ads." * ("unsorted" in statuses.values())
    return f"Nothing in the log separates position bias from relevance: {cause}.{advice}"


MESSAGES: Messages = {
    "unidentified": _describe_unidentified,
    "few_clicks": "A click model needs {minimum} clicks, and there are {click_count}.",
    "only_clicked": (
        "Nearly every request has a click, so the log seems to lack those without one. Export them too, or a sample "
        "of them with a weight."
    ),
    "few_pairs": "Too few requests show the position bias at some of the positions that the candidate changes.",
    "mostly_unobserved": (
        "Items that the logging policy does not show bring {share:.0%} of the candidate's value, which is then mostly "
        "a guess."
    ),
    "reward_misfit": (
        "'{column}' depends on the position in another way than the chance that it is above 0, so a click model cannot "
        "describe it. Use clicks as the reward."
    ),
    "worse_model": lambda labels, name, best: (
        f"You chose the {MODEL_LABELS[name]} click model, and the {MODEL_LABELS[best]} model fits this log clearly "
        "better. The wrong model can be off by more than the interval."
    ),
    "repeats_assumed": (
        "Position bias comes only from the same query and item at several positions. That is wrong if the logging "
        "policy ranks an item higher for the users who like it more, in ways that the candidates' scores do not show. "
        "Logging the logging policy's score would settle it."
    ),
    "fallback": "Whole slates repeat too rarely to weight by their propensities, so a click model was used.",
}
