"""How the pages present each analysis of a log."""

from typing import NamedTuple


class AnalysisDescription(NamedTuple):
    label: str
    question: str  # The user's question that it answers.
    needs: str  # What its log holds.
    gives: str


ANALYSIS_DESCRIPTIONS = {
    "evaluate": AnalysisDescription(
        "Evaluate rankers",
        "Which of these rankers deserves a test?",
        "A log of what was shown and what came back",
        "how rankers that never ran would have done, and whether to demote an item type",
    ),
    "screen": AnalysisDescription(
        "Screen candidates",
        "Can we train a better ranker?",
        "A log of what was shown, with features",
        "a shortlist from many trained candidates, and the plan for their A/B test",
    ),
    "experiment": AnalysisDescription(
        "Read an A/B test",
        "Did my A/B test win?",
        "A test's log, with a row per user or per event",
        "whether to ship, to stop or to keep running, and whether the offline estimate was right",
    ),
    "replay": AnalysisDescription(
        "Replay auctions",
        "What would more budget buy?",
        "A log of auction prices and values",
        "what a larger or smaller budget buys, where it should go, and which pacer spends it best",
    ),
    "calibrate": AnalysisDescription(
        "Calibrate sessions",
        "What does clickbait cost with our users?",
        "A log of whole sessions",
        "how each type of item draws clicks and wears on patience, as a model to simulate",
    ),
    "advise": AnalysisDescription(
        "Plan exploration",
        "How should we explore?",
        "Today's log of what was shown",
        "the cheapest way to explore, and the days until the log can show a better ranker",
    ),
}
