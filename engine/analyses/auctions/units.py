"""The units of an auction log's prices, bids and values.

A setting decides. Otherwise the wins show how the bids' unit relates to the prices', a word in a header proposes a
unit, and the size of the amounts confirms it or raises a question.
"""

from itertools import product
from typing import NamedTuple

import numpy as np

from slatelab.engine.analyses.auctions.wins import compute_price_ratios, measure_bid_scale
from slatelab.engine.arrays import Bools, Floats
from slatelab.engine.core.diagnostics import create_note
from slatelab.engine.data import Log
from slatelab.engine.data.names import split_header
from slatelab.engine.data.questions import Answer, QuestionList
from slatelab.engine.text import format_list
from slatelab.scenarios.errors import quote_value
from slatelab.scenarios.pacing import UNIT_LABELS, ReplaySettings

DIVISORS = {"each": 1, "cpm": 1e3, "micros": 1e6, "cpm_micros": 1e9, "cents": 1e2, "percent": 1e2}
_MONEY_UNITS = ("each", "cpm", "micros", "cpm_micros", "cents")
_MIN_ROW_PRICE = 5e-5  # A typical impression costs more: this is a CPM of 0.05.
# A typical row that costs this much may be a CPM: the first if its value is as small as one impression's.
_HIGH_IMPRESSION_PRICE, _HIGH_ROW_PRICE, _MAX_IMPRESSION_VALUE = 0.1, 100, 0.02
_MAX_BUDGET_MULTIPLE = 5  # No budget is meant to be this many times what the whole log costs.
_MAX_VALUE_PER_COST = 50  # Beyond this, values above 1 are hardly amounts of money per row.
_CLICK_TOLERANCE = 2  # The factor within which rescaled values match the clicks.
_MIN_CLICK_COUNT = 10


class PriceUnits(NamedTuple):
    """Keys of DIVISORS. The two are equal in a log without bids."""

    price: str
    bid: str


def read_header_unit(column: str) -> str:
    """The unit that the words in the name `column` propose, which is "each" if there is none."""
    words = set(split_header(column))
    if "%" in column or words & {"pct", "percent", "percentage"}:
        return "percent"
    parts = ["cpm"] * ("cpm" in column.casefold()) + ["micros"] * ("micros" in words)
    return "_".join(parts) or ("cents" if "cents" in words else "each")


def propose_value_unit(log: Log, settings: ReplaySettings) -> str:
    """The unit of the value column of `log`, from `settings` or its name. A % sign in its cells is already applied."""
    column = log.roles["value"]
    unit = settings.value_unit or read_header_unit(column)
    has_signs = unit == "percent" and any("%" in str(cell) for cell in log.read_cells(column, 20).to_pylist())
    return "each" if has_signs else unit


def check_value_unit(
    log: Log, unit: str, values: Floats, prices: Floats, clicks: Floats | None, questions: QuestionList
) -> None:
    """Add to `questions` if the data contradict the `unit` that was proposed for the value column of `log`.

    Args:
        values: In the unit of the file, for the sampled auctions that have a price.
        prices: Per row, for the same auctions.
        clicks: For the same auctions, if the log has them.
    """
    column, candidates = log.roles["value"], []
    highest = float(np.quantile(values, 0.99, method="higher"))
    click_units = []
    if clicks is not None and (click_count := clicks.sum()) >= _MIN_CLICK_COUNT:
        factors = {each: values.sum() / DIVISORS[each] / click_count for each in ("each", "percent", "cpm", "micros")}
        click_units = [each for each, factor in factors.items() if 1 / _CLICK_TOLERANCE < factor < _CLICK_TOLERANCE]
    if click_units and click_units != [unit]:
        reason, candidates = f"would match the clicks if it were {UNIT_LABELS[click_units[0]]}", click_units
    elif unit != "each" and not click_units and (highest <= 1 or (unit == "percent" and highest > 100)):
        # A spreadsheet shows 22% and stores 0.22, whatever the header says.
        reason, candidates = f"is named as if it were {UNIT_LABELS[unit]}, but its values reach {highest:.3g}", ["each"]
    elif unit == "each" and highest > 1 and values.sum() > _MAX_VALUE_PER_COST * prices.sum() > 0 and not click_units:
        reason = f"reaches {highest:.3g}, which is too much for a probability and far above the prices"
        candidates = ["percent"] * (highest <= 100) + ["cpm", "micros"]
    if candidates:
        answers = [Answer(f"It is {UNIT_LABELS[each]}", settings={"value_unit": each}) for each in (*candidates, unit)]
        questions.add_question(f"Column {quote_value(column)} {reason}. What is its unit?", *answers)
    else:
        _note_unit(log, unit, ["value"])


def _note_unit(log: Log, unit: str, roles: list[str]) -> None:
    if roles and unit != "each":
        log.diagnostics.append(create_note("replay.unit", unit=unit, columns={role: log.roles[role] for role in roles}))


def resolve_price_units(
    log: Log,
    settings: ReplaySettings,
    prices: Floats,
    bids: Floats | None,
    won: Bools | None,
    typical_value: float,
    questions: QuestionList,
) -> PriceUnits | None:
    """The units of the sampled `prices` and `bids` of `log`. If it adds to `questions`, the likeliest, or None.

    Args:
        won: Which auctions were won, if the log says so.
        typical_value: The median value of a row.
    """
    if bids is None:
        settings = settings.model_copy(update={"bid_unit": None})
    elif "price" not in log.roles:
        prices = bids  # A first-price win costs its bid.
    if settings.price_unit and settings.bid_unit:
        return PriceUnits(settings.price_unit, settings.bid_unit)
    has_price = (prices > 0) if won is None or bids is None else (prices > 0) & won
    proposed = PriceUnits(*(_propose_money_unit(log, settings, role) for role in ("price", "bid")))
    scale = 1 if bids is None else measure_bid_scale(compute_price_ratios(prices, bids)[has_price])
    if scale is None and (settings.bid_unit or proposed.price != proposed.bid):
        scale = DIVISORS[proposed.bid] / DIVISORS[proposed.price]
    if scale is None:
        assert bids is not None
        _ask_about_bid_unit(log, proposed.price, prices[has_price], bids[has_price], questions)
        return None

    pairs = [PriceUnits(*pair) for pair in product(_MONEY_UNITS, repeat=2)]
    pairs = [pair for pair in pairs if np.isclose(DIVISORS[pair.bid] / DIVISORS[pair.price] / scale, 1)]
    named = [pair for pair in pairs if _is_compatible(pair, proposed, settings)]
    units, candidates, reason = (named or pairs)[0], pairs, "The names or settings give units that the wins contradict"
    if named and (settings.price_unit or settings.bid_unit or settings.cpm is not None or not has_price.any()):
        candidates = []
    elif named:
        paid = prices[has_price]
        total_price = float(paid.sum()) * (log.row_count / len(prices))
        candidates, reason = _list_alternatives(
            units, named, pairs, float(np.median(paid)), total_price, typical_value, settings
        )
    if candidates:
        _ask_about_price_units(log, reason, list(dict.fromkeys([*candidates, units])), questions)
        return units if named else None
    roles = [role for role in units._fields if role in log.roles and not getattr(settings, f"{role}_unit")]
    for unit in dict.fromkeys(units) if settings.cpm is None else ():
        _note_unit(log, unit, [role for role in roles if getattr(units, role) == unit])
    return units


def _propose_money_unit(log: Log, settings: ReplaySettings, role: str) -> str:
    column = log.roles.get(role) or log.roles.get("bid", "")
    unit = read_header_unit(column).replace("percent", "each")
    if settings.cpm is not None:
        unit = "_".join(["cpm"] * settings.cpm + ["micros"] * ("micros" in unit)) or "each"
    return (settings.price_unit if role == "price" else settings.bid_unit) or unit


def _is_compatible(pair: PriceUnits, proposed: PriceUnits, settings: ReplaySettings) -> bool:
    """A setting must hold exactly. A header may leave part of a unit unsaid, as `bid_micros` does of a CPM."""
    if settings.price_unit or settings.bid_unit:
        return pair.price == settings.price_unit or pair.bid == settings.bid_unit
    if settings.cpm is not None and any(("cpm" in unit) != settings.cpm for unit in pair):
        return False
    return all(word == "each" or word in unit for unit, word in zip(pair, proposed, strict=True))


def _list_alternatives(
    units: PriceUnits,
    named: list[PriceUnits],
    pairs: list[PriceUnits],
    typical_price: float,
    total_price: float,
    typical_value: float,
    settings: ReplaySettings,
) -> tuple[list[PriceUnits], str]:
    """Other readings that the prices paid suggest, and why. `named` are the `pairs` that the headers allow."""
    budget = max(settings.budget or 0, settings.extra or 0)

    def is_feasible(pair: PriceUnits) -> bool:
        divisor = DIVISORS[pair.price]
        is_in_range = (
            typical_price / divisor >= _MIN_ROW_PRICE and budget <= _MAX_BUDGET_MULTIPLE * total_price / divisor
        )
        return pair.price == "each" or ("cents" not in pair and bool(is_in_range))

    row_price = typical_price / DIVISORS[units.price]
    if units.price != "cents" and not is_feasible(units):
        reason = f"As {UNIT_LABELS[units.price]}, a typical row would cost only {row_price:.3g}"
        alternatives = [pair for pair in pairs if is_feasible(pair) and pair != units]
        return alternatives, reason + f", and the whole log {total_price / DIVISORS[units.price]:,.6g}"
    if row_price < (_HIGH_IMPRESSION_PRICE if typical_value < _MAX_IMPRESSION_VALUE else _HIGH_ROW_PRICE):
        return [], ""
    alternatives = [pair for pair in named if DIVISORS[pair.price] > DIVISORS[units.price] and is_feasible(pair)]
    return alternatives, f"A typical row would cost {row_price:,.6g}, which is a lot for one impression"


def _ask_about_price_units(log: Log, reason: str, pairs: list[PriceUnits], questions: QuestionList) -> None:
    roles = [role for role in PriceUnits._fields if role in log.roles]
    names = format_list(log.roles[role] for role in roles)
    if len(roles) == 1:
        answers = [Answer(f"It is {UNIT_LABELS[unit]}", settings={f"{roles[0]}_unit": unit}) for unit, _ in pairs]
        questions.add_question(f"What is the unit of column {names}? {reason}.", *answers)
    else:
        text = f"What are the units of columns {names}? {reason}."
        questions.add_question(text, *map(_build_answer, pairs))


def _ask_about_bid_unit(log: Log, price_unit: str, prices: Floats, bids: Floats, questions: QuestionList) -> None:
    """The answers are the pairs of units under which the `bids` that won are at least their `prices`."""
    ratios = compute_price_ratios(prices, bids)
    ratio = float(np.median(ratios[np.isfinite(ratios)]))
    pairs = [PriceUnits(price_unit, unit) for unit in _MONEY_UNITS]
    pairs += [PriceUnits(unit, "each") for unit in _MONEY_UNITS if unit != price_unit and ratio > 1]
    feasible = [pair for pair in pairs if ratio * DIVISORS[pair.bid] / DIVISORS[pair.price] < 3]
    reason = f"They do not seem to be in the same unit: a typical price is {ratio:.3g} times its bid"
    _ask_about_price_units(log, reason, feasible, questions)


def _build_answer(units: PriceUnits) -> Answer:
    price, bid = (UNIT_LABELS[unit] for unit in units)
    label = f"Both are {price}" if price == bid else f"Prices are {price}, and bids {bid}"
    return Answer(label, settings={"price_unit": units.price, "bid_unit": units.bid})
