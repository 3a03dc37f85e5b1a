"""The currency of an auction log and the name of its value. They change the words of a result, and no number."""

import re

from slatelab.engine.data import Log
from slatelab.engine.data.names import split_header
from slatelab.engine.data.questions import Answer, QuestionList
from slatelab.engine.data.validation.currencies import (
    RowFilter,
    find_cell_currency,
    find_currency_question,
    find_header_currency,
    list_row_currencies,
    parse_currency,
)
from slatelab.engine.text import format_list
from slatelab.scenarios.pacing import ReplaySettings

CLICKS = "clicks"
_VALUE_WORDS = {
    "conversions": "[pe]?cvr|p?conv(ersions?)?",
    CLICKS: "[pe]?ctr|p?clicks?",
    "installs": "p?installs?",
    "purchases": "p?purchases?",
    "revenue": "revenue|gmv",
}


def find_value_name(column: str, settings: ReplaySettings) -> str:
    """What the values in `column` count, from `settings` or else from its name. Empty if neither says."""
    words = split_header(column)
    names = (name for name, pattern in _VALUE_WORDS.items() if any(re.fullmatch(pattern, word) for word in words))
    return (settings.value_name or "").strip() or next(names, "")


def resolve_currency(log: Log, settings: ReplaySettings, rows: RowFilter, questions: QuestionList) -> str:
    """The symbol or code of the currency of the `rows` of `log`, or the empty string if nothing gives it.

    The sources are `settings`, the cells and then the names of the price and the bid, and a column of currencies.
    Several currencies add to `questions`.
    """
    columns = [log.roles[role] for role in ("price", "bid") if role in log.roles]
    if question := find_currency_question(log, columns[0], rows):
        questions.add_question(question.text, *question.answers)
    if settings.currency is not None:
        return parse_currency(settings.currency) or settings.currency.strip()
    stated = (find_cell_currency(log, column) or find_header_currency(column) for column in columns)
    if len(currencies := list(dict.fromkeys(filter(None, stated)))) > 1:
        questions.add_question(
            f"Columns {format_list(columns)} are in {format_list(currencies)}, so prices and bids cannot be compared. "
            "Convert them to one currency.",
            *(Answer(f"Both are in {currency}", settings={"currency": currency}) for currency in currencies),
        )
    if not currencies:
        currencies = list({currency for each in list_row_currencies(log, rows).values() for currency in each})
    return currencies[0] if len(currencies) == 1 else ""
