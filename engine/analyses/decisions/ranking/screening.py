"""The candidates of a screen on a ranking log: the user's rankers, and scorers trained on item features."""

from collections.abc import Iterator

import numpy as np

from slatelab.engine.analyses.decisions.candidate_set import CandidateSet, RowSample, report_untrainable
from slatelab.engine.analyses.decisions.decision_log import DecisionLog
from slatelab.engine.analyses.decisions.ranking.assessment import RankerEstimates, estimate_rankers
from slatelab.engine.analyses.decisions.ranking.reader import combine_hashes
from slatelab.engine.analyses.decisions.ranking.sample import Block, RankingSample
from slatelab.engine.arrays import Bools, Floats, Ints
from slatelab.engine.data import Log
from slatelab.engine.data.partitions import PartitionStore, select_rows
from slatelab.engine.ope.ranking.requests import RankedRequests
from slatelab.engine.policies.off_policy.description import describe_scorer
from slatelab.engine.policies.off_policy.scorer import (
    ItemScorer,
    ScorerHyperparameters,
    draw_scorer_hyperparameters,
    train_scorers,
)
from slatelab.engine.policies.off_policy.shortlist import MAX_RANKING_DISTANCE, PolicyChoices
from slatelab.scenarios.errors import InputError
from slatelab.scenarios.screening import ScreenSettings

_CHOICE_SLOTS = 20_000  # On which candidates' rankings are compared.


def build_scorer_set(
    log: Log, decisions: DecisionLog, store: PartitionStore, sample: RankingSample, settings: ScreenSettings
) -> tuple[CandidateSet, RankerEstimates]:
    """As `build_candidate_set`, for the ranking `log` of `sample`. The click model is fitted to all its requests."""
    features = list(dict.fromkeys(term.column for term in sample.terms))
    hyperparameters: list[ScorerHyperparameters] = []
    coefficients: Floats = np.empty((0, len(sample.terms)))
    try:
        if settings.candidates:
            hyperparameters, coefficients = _train_scorers(sample, features, settings)
    except InputError as error:
        report_untrainable(log, decisions.schema, error)

    rankers = list(sample.schema.rankers.values())
    choice_requests = sample.blocks[0].design.requests.select_first(_CHOICE_SLOTS)

    def rank_candidate(requests: RankedRequests, index: int) -> Ints:
        if index < len(rankers):
            return requests.rank_items(requests.scores[:, index], rankers[index].temperature)
        return requests.rank_items(requests.features @ coefficients[index - len(rankers)])

    def rank_items(block: Block) -> Iterator[Ints]:
        return (rank_candidate(block.design.requests, index) for index in range(len(rankers) + len(coefficients)))

    def read_choices(index: int) -> PolicyChoices:
        exposures = _compute_exposures(choice_requests, rank_candidate(choice_requests, index))
        logging_exposures = _compute_exposures(choice_requests, choice_requests.slots)
        return PolicyChoices(exposures, logging_exposures, max_distance=MAX_RANKING_DISTANCE)

    def assign_groups(block: Block) -> Ints:
        requests = block.design.requests
        return _find_held_out(requests, settings)[requests.row_bounds[:-1]] - 1

    def export_policy(index: int, name: str) -> ItemScorer:
        recipe = hyperparameters[index].format_recipe(features)
        return ItemScorer.from_coefficients(name, recipe, sample.terms, coefficients[index])

    estimates = estimate_rankers(sample, store, rank_items, assign_groups if hyperparameters else None)
    assessor = decisions.build_assessor(estimates.ranker_count, decisions.build_options(settings))
    assessments, share = estimates.assess_rankers(assessor).assessments, settings.holdout if hyperparameters else 1.0
    terms = choice_requests.features
    spreads = (terms - choice_requests.average_within_requests(terms)).std(axis=0)
    descriptions = [describe_scorer(sample.terms, each, spreads) for each in coefficients]
    return CandidateSet(
        decisions.schema.target_names,
        assessments,
        hyperparameters,
        descriptions,
        features,
        share,
        read_choices,
        export_policy,
    ), estimates


def _compute_exposures(requests: RankedRequests, slates: Ints) -> Floats:
    """For each row: Σ 1 / d over the depths d at which `slates` have it among the top d, divided by their length.

    The distance between two such exposures is 1 − the rankings' average overlap (Fagin, Kumar and Sivakumar 2003).
    """
    depth, length = requests.step[requests.slots] + 1, np.diff(requests.slot_bounds)[requests.request[requests.slots]]
    harmonic = np.append(0, np.cumsum(1 / np.arange(1, length.max() + 1)))
    return np.bincount(slates, (harmonic[length] - harmonic[depth - 1]) / length, len(requests.step))


def select_shown_rows(sample: RankingSample) -> RowSample:
    """The shown rows of `sample`, from which a test is planned."""
    rows, design = sample.blocks[0]
    return RowSample.from_rows(select_rows(rows, design.requests.slots), sample.partition_count, sample.share)


def _find_held_out(requests: RankedRequests, settings: ScreenSettings) -> Bools:
    """For each row. A user's requests stay together."""
    hashes = combine_hashes(requests.cluster, np.full(len(requests.cluster), settings.seed))
    return hashes < settings.holdout * 2.0**63


def _train_scorers(
    sample: RankingSample, features: list[str], settings: ScreenSettings
) -> tuple[list[ScorerHyperparameters], Floats]:
    """An InputError's message continues a sentence about the log."""
    design = sample.blocks[0].design
    is_training = ~_find_held_out(design.requests, settings)
    if is_training.all() or not is_training.any():
        raise InputError("it has too few users or requests to hold any out.")
    requests, term_features = (
        design.requests.select_rows(is_training),
        np.array([features.index(each.column) for each in sample.terms]),
    )
    terms = requests.features[requests.slots]
    varies = np.diff(terms, axis=0)[requests.step[requests.slots[1:]] > 0].any(axis=0)
    if not varies.any():
        raise InputError("no feature differs between the items of one request, so there is nothing to rank them by.")
    usable = np.unique(term_features[varies]).tolist()
    hyperparameters = draw_scorer_hyperparameters(settings.candidates, usable, np.random.default_rng(settings.seed))
    examination = sample.model.click_model.predict_logged_slates(design).examination[is_training[design.requests.slots]]
    gain = sample.schema.direction * requests.reward[requests.slots]
    term_features = np.where(varies, term_features, -1)
    return hyperparameters, train_scorers(requests, terms, term_features, examination, gain, hyperparameters)
