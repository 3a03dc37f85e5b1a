"""The columns of an auction log that the values propose for a role where no name does.

An optional role changes what is estimated, so a spare column that behaves like one is used or asked about.
"""

from dataclasses import replace
from functools import cached_property, partial

import numpy as np
from scipy.special import fdtrc

from slatelab.engine.analyses.auctions.auction_rule import parse_auction_type
from slatelab.engine.analyses.auctions.clicks import measure_proportionality, totals_disagree
from slatelab.engine.analyses.auctions.naming import CLICKS, find_value_name
from slatelab.engine.analyses.auctions.payments import classify_payments
from slatelab.engine.analyses.auctions.roles import ROLES
from slatelab.engine.analyses.auctions.units import DIVISORS, read_header_unit
from slatelab.engine.analyses.auctions.wins import (
    MAX_OUTCOME_LABELS,
    bounds_prices,
    compute_price_ratios,
    find_winning_words,
    find_wins,
    measure_bid_scale,
    separates_wins,
)
from slatelab.engine.arrays import Bools, Floats, Ints
from slatelab.engine.data import Log
from slatelab.engine.data.labels import find_label_indices
from slatelab.engine.data.profile import ColumnProfile
from slatelab.engine.data.questions import QuestionError, QuestionList
from slatelab.engine.data.role_search import RoleSearch
from slatelab.engine.data.roles import MAX_SEARCHED_COLUMNS, NAME_REASON, RoleProposal
from slatelab.engine.data.validation import find_aggregation_question
from slatelab.scenarios.pacing import ReplaySettings

_EXPORT_ADVICE = (
    "Replay needs the bidder's or the exchange's log, with one row for each auction, won or lost: its predicted value, "
    "and its price or your bid and whether it won."
)
_MIN_ROWS = 100  # The values of a shorter log show no optional role.
_MAX_CAMPAIGNS = 1000
_MAX_PAIRED_ROWS = 4000  # Each pair of a flag and an amount is compared on this many rows.
_MIN_UNPRICED_SHARE = 0.1  # Fewer zeros than this may be free wins.
_MIN_CLICK_EVIDENCE = 5  # A log-likelihood ratio, beyond which a flag that misses the predicted total is asked about.
_MIN_CAMPAIGN_VARIANCE_SHARE, _CAMPAIGN_SIGNIFICANCE = 0.005, 1e-5
_MIN_VALUE_CORRELATION, _MIN_BID_CORRELATION = 0.1, 0.5  # With the price or the bid, and with the value.
_MAX_UNEVENNESS = 0.05  # Times that are this close to evenly spaced pace a flight as the order of the rows does.


def assign_roles(log: Log, settings: ReplaySettings, questions: QuestionList) -> dict[str, str]:
    """`Log.assign_roles` for an auction log. Its price is required unless it has bids and wins."""
    proposals = infer_roles(log, settings)
    has_outcomes = all(role in proposals and proposals[role].columns for role in ("bid", "won"))
    roles = [replace(role, required=not has_outcomes) if role.name == "price" else role for role in ROLES]
    return log.assign_roles(roles, settings, questions, proposals)


def infer_roles(log: Log, settings: ReplaySettings) -> dict[str, RoleProposal]:
    """By role name, the columns of `log` that its names, its values and `settings` propose.

    A report of totals raises QuestionError, since no choice of roles would make it a log of auctions.
    """
    search = RoleSearch(log, ROLES, settings)
    named = (search.proposals.get(role) for role in ("bid", "price", "min_bid_to_win"))
    money_columns = [name for each in named if each and not each.is_inferred for name in each.columns]
    if question := find_aggregation_question(log, _EXPORT_ADVICE, money_columns):
        raise QuestionError(question)
    _propose_missing_price(search)
    # The price of a bidder's log has gaps. A value is most often a probability, and rivals' prices follow it.
    search.rank_suggestions("price", lambda column: (not _has_losses(column.numbers), column.is_probability))
    reference = search.get_column("bid") or search.get_column("price")
    search.rank_suggestions("value", partial(_rank_value, reference))
    if "campaign" not in search.proposals and settings.campaign is not None:
        name = settings.campaign
        search.propose_role("campaign", search.find_columns(lambda column: _has_label(column, name)), can_settle=True)
    search.propose_role("auction_type", search.find_columns(_spells_auction_types, "auction_type"), can_settle=True)
    prices, value = _get_sampled_prices(search), search.get_column("value")
    if prices is not None and value and len(value.values) and log.profile.row_count >= _MIN_ROWS:
        _OptionalRoleSearch(search, prices, value, settings).propose_roles()
    return search.proposals


def find_payment_column(log: Log) -> str | None:
    """A spare column of the bidder's `log` that is filled for some auctions only, with a fixed multiple of the bid."""
    bids = log.profile[log.roles["bid"]].numbers
    for name in log.list_spare_columns()[:MAX_SEARCHED_COLUMNS]:
        amounts = log.profile[name].numbers
        if _has_losses(amounts) and _classify_ratios(amounts, bids) in ("first", "mixed"):
            return name
    return None


def _classify_ratios(prices: Floats, bids: Floats) -> str:
    """The rule of `classify_payments`, for `prices` and `bids` in any units."""
    return classify_payments(prices, bids / (measure_bid_scale(compute_price_ratios(prices, bids)) or 1)).rule


def _propose_missing_price(search: RoleSearch) -> None:
    """Where no name gives a price, the minimum bid to win is one, and a first-price log may have none."""
    price, bid, won = search.proposals.get("price"), search.get_column("bid"), search.get_column("won")
    if price and not price.is_inferred:
        return
    if search.get_column("min_bid_to_win"):
        search.proposals["price"] = search.proposals.pop("min_bid_to_win")
    elif bid and won and won.distinct_count + (not won.is_complete) > 1:
        search.proposals.pop("price", None)

        def could_be_price(column: ColumnProfile) -> bool:
            ratios = compute_price_ratios(column.numbers, bid.numbers)
            return _has_losses(column.numbers) or find_wins(won.codes, ratios) is not None

        search.propose_role("price", search.find_columns(could_be_price, "price"))
        search.proposals.setdefault("price", RoleProposal((), "Bids and wins are enough"))


def _get_sampled_prices(search: RoleSearch) -> Floats | None:
    """The numbers of the price column. Without one, the bids that won stand in for them."""
    price, bid, won = map(search.get_column, ("price", "bid", "won"))
    if price or not (bid and won):
        return price.numbers if price and len(price.values) else None
    return np.where((won.numbers == 1) | find_winning_words(won.labels)[won.codes + 1], bid.numbers, np.nan)


def _spells_auction_types(column: ColumnProfile) -> bool:
    """The numbers 1 and 2 could mean anything, so they count only in a column of that name."""
    return column.type == "text" and all(parse_auction_type(label) >= 0 for label in column.labels)


def _rank_value(reference: ColumnProfile | None, column: ColumnProfile) -> tuple[float, ...]:
    correlation = _correlate_logarithms(column.numbers, reference.numbers) if reference else 0
    return _has_losses(column.numbers), correlation < _MIN_VALUE_CORRELATION, not column.is_probability, -correlation


def _has_losses(prices: Floats) -> bool:
    return bool(np.isnan(prices).any() or np.mean(prices == 0) > _MIN_UNPRICED_SHARE)


def _has_label(column: ColumnProfile, name: str) -> bool:
    is_segment = column.is_label and column.distinct_count <= _MAX_CAMPAIGNS
    return is_segment and bool(find_label_indices([name], column.labels)[0] >= 0)


class _OptionalRoleSearch:
    """Proposes the optional roles in `search`, from the sampled `prices` and the `value` column."""

    def __init__(self, search: RoleSearch, prices: Floats, value: ColumnProfile, settings: ReplaySettings) -> None:
        self._search, self._prices, self._value, self._settings = search, prices, value, settings
        self._values = np.nan_to_num(value.numbers)

    def propose_roles(self) -> None:
        """Fill or question each role in turn. A later one relies on the earlier ones."""
        search = self._search
        search.question_misfits(("click", "campaign", "auction_id", "auction_type", "bid", "won", "min_bid_to_win"))
        search.question_misfit("campaign", lambda column: self._measure_click_evidence(column) <= _MIN_CLICK_EVIDENCE)
        for role in ("campaign", "bid") if "time" not in search.proposals else ():
            search.question_misfit(role, lambda column: not (_is_uneven_clock(column) and _is_quantity(column)))
        search.propose_role("bid", self._rank_bids(search.find_columns(self._is_bid, "bid")))
        search.question_misfit("won", self._could_be_won)
        search.propose_role("won", search.find_columns(self._marks_wins, "won"), can_settle=True)
        search.question_misfit("click", lambda column: not self._marks_wins(column))
        self._review_auction_type()
        if self._bids is not None and _classify_ratios(self._prices, self._bids) in ("first", "mixed"):
            search.propose_role(
                "min_bid_to_win", search.find_columns(self._is_min_bid, "min_bid_to_win"), can_settle=True
            )
        self._propose_click()
        if self._bids is not None:  # Without bids, campaigns only label a table.
            search.propose_role("campaign", search.find_columns(self._is_material_campaign, "campaign"))
        search.propose_role("time", search.find_columns(_is_uneven_clock, "time", check_fit=False))

    @property
    def _bids(self) -> Floats | None:
        return column.numbers if (column := self._search.get_column("bid")) else None

    @cached_property
    def _ratios(self) -> Floats:
        return compute_price_ratios(self._prices, self._bids)

    @cached_property
    def _flags(self) -> list[Ints]:
        """The codes of each column that could say which auctions were won."""
        columns = [self._search.get_column("won"), *self._search.find_columns(lambda each: each.distinct_count == 2)]
        return [column.codes for column in columns if column and column.distinct_count <= MAX_OUTCOME_LABELS]

    def _is_bid(self, column: ColumnProfile) -> bool:
        if not (column.is_complete and column.values[-1] > 0) or column.is_identifier:
            return False
        ratios = compute_price_ratios(self._prices, column.numbers)
        if _has_losses(self._prices):
            return bounds_prices(ratios[self._prices > 0])
        rows = slice(None, None, -(-len(ratios) // _MAX_PAIRED_ROWS))
        if any(find_wins(codes[rows], ratios[rows]) is not None for codes in self._flags):
            return True
        # Without a flag: bids follow the value, and beat some of the prices.
        follows_value = _correlate_logarithms(column.numbers, self._values) > _MIN_BID_CORRELATION
        return follows_value and 0.05 < float(np.mean(ratios <= 1)) < 0.95

    def _review_auction_type(self) -> None:
        """A column of that name may hold "open" and "private". It is not the rule if no word or payment says so."""
        proposal, column = self._search.proposals.get("auction_type"), self._search.get_column("auction_type")
        if not (proposal and column and proposal.reason == NAME_REASON):
            return
        is_second_price = self._bids is None or _classify_ratios(self._prices, self._bids) == "second"
        if is_second_price and not any(parse_auction_type(label) >= 0 for label in column.labels):
            del self._search.proposals["auction_type"]

    def _is_min_bid(self, column: ColumnProfile) -> bool:
        """Whether `column` is below the bids that won and above those that lost. A floor is below some that lost."""
        ratios, won = compute_price_ratios(column.numbers, self._bids), self._prices > 0
        is_given = np.isfinite(ratios)
        if min(is_given[won].sum(), is_given[~won].sum()) < _MIN_ROWS / 2:
            return False
        return separates_wins(won[is_given], ratios[is_given]) and bounds_prices(ratios[won & is_given])

    def _rank_bids(self, columns: list[ColumnProfile]) -> list[ColumnProfile]:
        """Higher bids win more often."""
        has_price = np.exp(self._prices > 0)
        return sorted(columns, key=lambda column: -_correlate_logarithms(column.numbers, has_price))

    def _marks_wins(self, column: ColumnProfile) -> bool:
        return find_wins(column.codes, self._ratios) is not None

    def _could_be_won(self, column: ColumnProfile) -> bool:
        if self._marks_wins(column) or column.distinct_count < 2:
            return True
        if self._bids is None:
            return self._measure_click_evidence(column) <= _MIN_CLICK_EVIDENCE or float(np.mean(column.numbers)) > 0.5
        is_below_bid = self._ratios * (measure_bid_scale(self._ratios) or 1) < 1
        return bool(2 * np.count_nonzero(column.numbers[is_below_bid] == 0) <= np.count_nonzero(is_below_bid))

    @cached_property
    def _is_shown(self) -> Bools:
        """The auctions whose click could be observed."""
        return self._prices > 0 if _has_losses(self._prices) else np.ones(len(self._prices), bool)

    def _measure_click_evidence(self, column: ColumnProfile) -> float:
        if not column.is_flag or np.nansum(column.numbers[~self._is_shown]):
            return 0.0
        is_observed = self._is_shown & ~np.isnan(column.numbers)
        return measure_proportionality(self._values[is_observed], column.numbers[is_observed])

    def _propose_click(self) -> None:
        divisor = DIVISORS[self._settings.value_unit or read_header_unit(self._value.name)]
        predicted = float(self._values[self._is_shown].sum()) / divisor
        flags = self._search.find_columns(lambda column: self._measure_click_evidence(column) > 0, "click")
        flags.sort(key=lambda column: -self._measure_click_evidence(column))
        matching = [flag for flag in flags if not totals_disagree(predicted, float(np.nansum(flag.numbers)))]
        if matching and find_value_name(self._value.name, self._settings) in ("", CLICKS):
            self._search.propose_role("click", matching, can_settle=True)
        else:  # A flag that matches a predicted conversion rate is the conversion.
            others = [flag for flag in flags if flag not in matching]
            self._search.propose_role(
                "click", [each for each in others if self._measure_click_evidence(each) > _MIN_CLICK_EVIDENCE]
            )

    def _is_material_campaign(self, column: ColumnProfile) -> bool:
        """Whether the groups of `column` differ in value, in bid per value or in win rate, as campaigns do."""
        if not (column.is_complete and 1 < column.distinct_count <= _MAX_CAMPAIGNS) or column.times is not None:
            return False
        bids = self._bids
        assert bids is not None
        if column.is_flag or (column.type == "number" and _is_quantity(column)) or self._marks_wins(column):
            return False
        log_values = _take_logarithms(self._values)
        measures = (log_values, _take_logarithms(bids) - log_values, 1.0 * np.isfinite(self._ratios))
        return any(_differs_by_group(measure, column.codes) for measure in measures)


def _is_quantity(column: ColumnProfile) -> bool:
    """Whether the whole numbers of `column` count from 0, as hours or earlier impressions do and ids do not."""
    return bool(column.values[0] <= 0)


def _is_uneven_clock(column: ColumnProfile) -> bool:
    """Whether `column` holds numbers that never decrease, and that would place rows otherwise than their order does."""
    numbers = column.numbers
    if len(column.values) <= 2 or not (np.diff(numbers) >= 0).all():
        return False
    progress = (numbers - numbers[0]) / (numbers[-1] - numbers[0])
    return bool(np.abs(progress - np.linspace(0, 1, len(numbers))).max() > _MAX_UNEVENNESS + 1 / len(column.values))


def _take_logarithms(amounts: Floats) -> Floats:
    """Zeros and gaps count as the smallest amount."""
    return np.log(np.fmax(amounts, amounts[amounts > 0].min(initial=np.inf) if (amounts > 0).any() else 1))


def _correlate_logarithms(first: Floats, second: Floats) -> float:
    logarithms = [_take_logarithms(amounts) for amounts in (first, second)]
    return float(np.corrcoef(logarithms[0], logarithms[1])[0, 1]) if all(map(np.ptp, logarithms)) else 0.0


def _differs_by_group(measure: Floats, codes: Ints) -> bool:
    """A one-way analysis of variance of `measure` by `codes`, which must also explain a material share."""
    centered, counts = measure - measure.mean(), np.bincount(codes)
    if (total := float(centered @ centered)) < 1e-9:
        return False
    share = min(float((np.bincount(codes, centered) ** 2 / counts).sum()) / total, 1 - 1e-12)
    between, within = len(counts) - 1, len(codes) - len(counts)
    p_value = fdtrc(between, within, share / between / ((1 - share) / within))
    return bool(share - between / len(codes) > _MIN_CAMPAIGN_VARIANCE_SHARE and p_value < _CAMPAIGN_SIGNIFICANCE)
