"""Fitting a sample of a ranking log: which click model holds, and which pairs can be trusted for its position bias."""

from dataclasses import dataclass, replace
from typing import Literal, NamedTuple

import numpy as np

from slatelab.engine.arrays import Floats, Ints
from slatelab.engine.ope.ranking.click_models import ClickModel, ClickModelName, estimate_dispersion
from slatelab.engine.ope.ranking.design import Design, DesignEncoder
from slatelab.engine.ope.ranking.moments import Prior, solve_equations
from slatelab.engine.ope.ranking.position_bias import PAIR_SOURCES, PairFinder, Pairs, PairSource, measure_imbalance
from slatelab.engine.ope.ranking.requests import RankedRequests

MAX_SAMPLE_SLOTS = 250_000  # The rest of a log enters through one Newton step, in `comparison`.
MAX_UNEXPLAINED_SHARE = 0.2
_SELECTION_CLICKS = 4000  # Enough to tell the click models apart.
_MAX_LOGGER_RANK = 100  # For the exposure table. Longer slates and lower ranks share its last row and column.
MIN_PAIR_CLICKS = 20
# The largest fall in a score, in standard deviations per unit of log position, that pairs may show. Within repeats any
# fall shows personalization, of which the scores may reveal only a part.
_MAX_IMBALANCE: dict[PairSource, float] = {"shuffles": 0.08, "swaps": 0.15, "near_ties": 0.15, "repeats": 0.03}
_MIN_IMBALANCE_SCORE = 3  # In standard errors.

# used; absent: too few pairs; unsorted: `logger_score` does not sort the log; unbalanced: the upper items are
# predictably more relevant; contradicted: the other sources show another position bias.
type SourceStatus = Literal["used", "absent", "unsorted", "unbalanced", "contradicted"]


@dataclass(frozen=True)
class ModelChoice:
    """How the two click models fit held-out requests."""

    best: ClickModelName
    log_losses: dict[ClickModelName, float]  # Per request.
    score: float  # The lead of `best`, in standard errors.


class SourceCheck(NamedTuple):
    status: SourceStatus
    pair_share: float  # Pairs per request.


@dataclass(frozen=True, eq=False)
class RankingModel:
    """All that `values` needs for any partition of a log."""

    encoder: DesignEncoder
    click_model: ClickModel
    prior: Prior
    pair_finder: PairFinder
    choice: ModelChoice
    checks: dict[PairSource, SourceCheck]
    exposures: Floats | None  # For a randomized log: the mean θ, at the indices of `index_exposures`.


def fit_ranking_model(
    requests: RankedRequests, name: ClickModelName | None = None, sample_share: float = 1
) -> RankingModel:
    """Fit the click model `name`, or else the one with the better held-out fit.

    Args:
        requests: A random sample of a log.
        name: None chooses.
        sample_share: The share of the log's requests that the sample holds.
    """
    encoder = DesignEncoder.fit(requests)
    return fit_encoded_requests(encoder, encoder.encode_requests(requests), name, sample_share)


def fit_encoded_requests(
    encoder: DesignEncoder, design: Design, name: ClickModelName | None, sample_share: float
) -> RankingModel:
    """`fit_ranking_model` for the requests of `design`, to which `encoder` was fitted."""
    requests, prior = design.requests, Prior.from_design(design)
    selection = requests.select_first(
        round(_SELECTION_CLICKS * len(requests.slots) / max(float(requests.click.sum()), 1))
    )
    choice, models = _compare_click_models(selection, encoder, prior)
    model, (finder, pairs, statuses) = models[name or choice.best], check_pair_sources(design, sample_share)

    def solve_used() -> ClickModel:
        return solve_equations(model, design, [pairs[each] for each in pairs if statuses[each] == "used"], prior)

    model = solve_used()
    others = [pairs[each] for each in pairs if statuses[each] == "used" and each != "repeats"]
    if statuses["repeats"] == "used" and any(_is_contradicted(model, design, each) for each in others):
        statuses["repeats"] = "contradicted"
        model = solve_used()
    request_count = len(requests.slot_bounds) - 1
    checks = {
        source: SourceCheck(status, len(pairs[source].first) / request_count if source in pairs else 0.0)
        for source, status in statuses.items()
    }
    finder = finder.select_sources(source for source, status in statuses.items() if status == "used")
    return RankingModel(encoder, model, prior, finder, choice, checks, tabulate_exposures(model, design, finder))


def check_pair_sources(
    design: Design, sample_share: float
) -> tuple[PairFinder, dict[PairSource, Pairs], dict[PairSource, SourceStatus]]:
    """The pairs of `design`, which has `sample_share` of a log's requests, and whether each source can be used."""
    scores, click = design.scores[design.requests.slots], design.requests.click
    finder = PairFinder.fit(design, float(click.sum()) / sample_share)
    pairs = finder.find_pairs(design)

    def check_source(source: PairSource) -> SourceStatus:
        if source == "near_ties" and finder.unexplained_share > MAX_UNEXPLAINED_SHARE:
            return "unsorted"
        if source not in pairs or (click[pairs[source].first] + click[pairs[source].second]).sum() < MIN_PAIR_CLICKS:
            return "absent"
        slopes, errors = measure_imbalance(design, pairs[source], scores)
        limits = np.maximum(_MAX_IMBALANCE[source], _MIN_IMBALANCE_SCORE * errors)
        return "unbalanced" if (np.abs(slopes) > limits).any() else "used"

    return finder, pairs, {source: check_source(source) for source in PAIR_SOURCES}


def index_exposures(requests: RankedRequests) -> Ints:
    """For each row of `requests`, a code for the length of its slate and its rank by the logging policy's score."""
    assert requests.logger_score is not None
    counts = np.diff(requests.row_bounds).clip(max=_MAX_LOGGER_RANK)
    bounds = np.append(0, np.cumsum(counts))
    rank = np.full(len(requests.step), _MAX_LOGGER_RANK)
    rank[requests.rank_items(requests.logger_score, bounds=bounds)] = np.arange(bounds[-1]) - bounds[:-1].repeat(counts)
    length = np.diff(requests.slot_bounds).clip(max=_MAX_LOGGER_RANK)[requests.request]
    codes: Ints = length * (_MAX_LOGGER_RANK + 1) + rank
    return codes


def tabulate_exposures(model: ClickModel, design: Design, finder: PairFinder) -> Floats | None:
    """`RankingModel.exposures` under `model`, from the sample `design` to which `finder` was fitted."""
    requests, size = design.requests, (_MAX_LOGGER_RANK + 1) ** 2
    if requests.logger_score is None or not (finder.is_unsorted_shuffled or requests.is_randomized.any()):
        return None
    codes, theta = index_exposures(requests), np.exp(design.position_terms @ model.log_examination)
    totals = np.bincount(codes, requests.sample_weight, size)
    return np.bincount(codes[requests.slots], requests.slot_weight * theta, size) / np.where(totals, totals, np.inf)


def _compare_click_models(
    requests: RankedRequests, encoder: DesignEncoder, prior: Prior
) -> tuple[ModelChoice, dict[ClickModelName, ClickModel]]:
    """Each model by maximum likelihood on half of the requests, and its loss on the other half."""
    is_held_out = requests.noise[requests.row_bounds[:-1]][requests.request] < 0.5
    halves = (requests.select_rows(each) if each.any() else requests for each in (~is_held_out, is_held_out))
    training, held_out = map(encoder.encode_requests, halves)
    pbm = solve_equations(prior.create_model("pbm"), training, None, prior)
    models: dict[ClickModelName, ClickModel] = {
        "pbm": pbm,
        "cascade": solve_equations(replace(pbm, name="cascade"), training, None, prior),
    }
    dispersion = estimate_dispersion(training.requests, pbm.predict_logged_slates(training).clicks)
    weight = held_out.requests.slot_weight[held_out.requests.slot_bounds[:-1]]
    losses = {name: -each.compute_log_likelihood(held_out, dispersion) * weight for name, each in models.items()}
    lead = losses["pbm"] - losses["cascade"]
    score = float(lead.sum() / (np.sqrt(lead @ lead) or 1))
    means = {name: float(each.sum() / weight.sum()) for name, each in losses.items()}
    return ModelChoice("cascade" if score > 0 else "pbm", means, abs(score)), models


def _is_contradicted(model: ClickModel, design: Design, pairs: Pairs) -> bool:
    """Whether the clicks within `pairs` fall with position at another rate than `model` says."""
    clicks = model.predict_logged_slates(design).clicks
    (slope,), (error,) = measure_imbalance(design, pairs, (design.requests.click / clicks)[:, None], clicks)
    return bool(abs(slope) > _MIN_IMBALANCE_SCORE * error)
