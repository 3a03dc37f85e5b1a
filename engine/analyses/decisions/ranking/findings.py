"""What a result says about the click model of a ranking log: its position bias, and what each ranker moves."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pandas as pd

from slatelab.engine.analyses.decisions.ranking.assessment import RankerEstimates
from slatelab.engine.analyses.decisions.ranking.sample import RankingSample
from slatelab.engine.arrays import Ints
from slatelab.engine.core.diagnostics import Diagnostic, create_warning
from slatelab.engine.data import Log
from slatelab.engine.data.tables import to_text
from slatelab.engine.ope.evaluator import LOGGING_POLICY
from slatelab.engine.ope.optimism import allow_for_optimism
from slatelab.engine.ope.ranking.click_models import ClickModelName
from slatelab.engine.ope.ranking.fitting import ModelChoice, SourceCheck
from slatelab.engine.ope.ranking.position_bias import PairSource
from slatelab.engine.stats.intervals import Estimate

MIN_CHOICE_SCORE = 2  # In standard errors. Below it, the two click models fit about equally well.
_MAX_POSITIONS = 100
_MOVED_ITEM_COUNT = 8  # In each direction.


@dataclass(frozen=True)
class ClickModelSummary:
    """The click model behind the estimates of a ranking log."""

    name: ClickModelName
    satisfaction: float
    choice: ModelChoice
    checks: dict[PairSource, SourceCheck]
    features: list[str]

    @classmethod
    def from_sample(cls, sample: RankingSample) -> Self:
        """The model that was fitted to `sample`."""
        model = sample.model
        return cls(
            model.click_model.name,
            model.click_model.satisfaction,
            model.choice,
            model.checks,
            list(dict.fromkeys(term.column for term in sample.terms)),
        )

    @property
    def sources(self) -> list[PairSource]:
        """What identifies the position bias."""
        return [source for source, check in self.checks.items() if check.status == "used"]

    def diagnose_model(self) -> Iterator[Diagnostic]:
        """The doubts about this model that leave its estimates trusted."""
        if self.name != self.choice.best and self.choice.score > MIN_CHOICE_SCORE:
            yield create_warning("rankings.worse_model", name=self.name, best=self.choice.best)
        if self.sources == ["repeats"]:
            yield create_warning("rankings.repeats_assumed")


def list_ranker_metrics(estimates: RankerEstimates, optimism: Mapping[int, float], index: int) -> dict[str, Estimate]:
    """The summary's metrics that only a ranking log has, for the ranker at `index` of `estimates` and `optimism`."""
    comparison, direction = estimates.comparison, estimates.sample.schema.direction
    uplift, logged = comparison.linearize_difference(index), comparison.linearize_value(LOGGING_POLICY)
    metrics = {}
    if logged.value > 0:
        relative = comparison.compute_interval(uplift / logged)
        metrics["relative_uplift"] = allow_for_optimism(relative, optimism.get(index, 0), direction)
    metrics["unobserved_share"] = Estimate(estimates.compute_unobserved_share(index))
    if uplift.unobserved and direction * uplift.value > 0:
        metrics["unobserved_break_even"] = Estimate(abs(uplift.value / uplift.unobserved))
    return metrics


def tabulate_position_bias(estimates: RankerEstimates) -> pd.DataFrame:
    """By position of `estimates`: the mean examination and the click rate, both relative to the top position."""
    model, design = estimates.sample.model, estimates.sample.blocks[0].design
    requests, positions = design.requests, model.encoder.positions[:_MAX_POSITIONS]
    index, weight = np.searchsorted(model.encoder.positions, requests.position[requests.slots]), requests.slot_weight
    theta = np.exp(design.position_terms @ model.click_model.log_examination)
    survival = model.click_model.predict_logged_slates(design).examination / theta
    click_rates, survivals = (
        np.bincount(index, weight * each) / np.bincount(index, weight) for each in (requests.click, survival)
    )
    records: list[dict[str, Any]] = []
    for rank, (position, terms) in enumerate(zip(positions, model.encoder.encode_positions(positions), strict=True)):
        log_theta = estimates.comparison.compute_interval(estimates.comparison.linearize_log_examination(terms))
        value, low, high = np.exp(log_theta) * (survivals[rank] / survivals[0] if model.pair_finder.sources else np.nan)
        relative_rate = click_rates[rank] / click_rates[0] if click_rates[0] else np.nan
        records.append(
            {"position": position, "examination": value, "low": low, "high": high}
            | {"click_rate": click_rates[rank], "relative_click_rate": relative_rate}
        )
    return pd.DataFrame(records)


def tabulate_moves(log: Log, estimates: RankerEstimates, slates: Iterable[tuple[str, Ints]]) -> pd.DataFrame:
    """The items of `log` whose share of all examination each ranker raises and lowers most.

    `slates` has each ranker's subject, and its slates on the sample of `estimates`.
    """
    rows, design = estimates.sample.blocks[0]
    requests, model = design.requests, estimates.sample.model.click_model
    _, first_rows, items = np.unique(rows["item"], return_index=True, return_inverse=True)
    attention, position = np.exp(design.position_terms @ model.log_examination), requests.position[requests.slots]
    attention *= requests.slot_weight / (attention @ requests.slot_weight)

    def summarize_items(chosen: Ints) -> Mapping[str, Any]:
        counts, positions, shares = (
            np.bincount(items[chosen], each, len(first_rows)) for each in (None, position, attention)
        )
        return {"share": shares, "position": positions / np.where(counts, counts, np.nan)}

    def read_name(item: int) -> str:
        row = int(rows["row"][first_rows[item]])
        return str(to_text(log.slice_rows(row, row + 1).read_cells(log.roles["action"]))[0].as_py()).strip()

    logged, records = summarize_items(requests.slots), []
    for subject, chosen in slates:
        target = summarize_items(chosen)
        change = target["share"] - logged["share"]
        order = np.argsort(-change, kind="stable")
        records += [
            {"subject": subject, "item": read_name(item), "change": change[item]}
            | {f"logger_{name}": values[item] for name, values in logged.items()}
            | {name: values[item] for name, values in target.items()}
            for item in dict.fromkeys([*order[:_MOVED_ITEM_COUNT], *order[-_MOVED_ITEM_COUNT:]])
            if abs(change[item]) > 1e-12
        ]
    return pd.DataFrame(records)
