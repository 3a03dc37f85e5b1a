"""The currency of a log's amounts, from a column of ISO codes or symbols, from their cells, or from their header."""

import re
import unicodedata
from collections.abc import Callable

import numpy as np

from slatelab.engine.arrays import Bools, Ints
from slatelab.engine.data.log import Log
from slatelab.engine.data.names import split_header
from slatelab.engine.data.questions import Answer, Question
from slatelab.engine.data.roles import MAX_SEARCHED_COLUMNS
from slatelab.engine.data.tables import to_text
from slatelab.engine.text import format_list
from slatelab.scenarios.errors import quote_value

_CURRENT_CODES = """
AED AFN ALL AMD ANG AOA ARS AUD AWG AZN BAM BBD BDT BGN BHD BIF BMD BND BOB BRL BSD BTN BWP BYN BZD CAD CDF CHF CLP CNY
COP CRC CUP CVE CZK DJF DKK DOP DZD EGP ERN ETB EUR FJD FKP GBP GEL GHS GIP GMD GNF GTQ GYD HKD HNL HTG HUF IDR ILS INR
IQD IRR ISK JMD JOD JPY KES KGS KHR KMF KPW KRW KWD KYD KZT LAK LBP LKR LRD LSL LYD MAD MDL MGA MKD MMK MNT MOP MRU MUR
MVR MWK MXN MYR MZN NAD NGN NIO NOK NPR NZD OMR PAB PEN PGK PHP PKR PLN PYG QAR RON RSD RUB RWF SAR SBD SCR SDG SEK SGD
SHP SLE SOS SRD SSP STN SYP SZL THB TJS TMT TND TOP TRY TTD TWD TZS UAH UGX USD UYU UZS VES VND VUV WST XAF XCD XCG XOF
XPF YER ZAR ZMW ZWG
"""
_ISO_CODES = frozenset(_CURRENT_CODES.split())
# These are also words or other abbreviations, so one of them alone is no evidence of a currency.
_AMBIGUOUS_CODES = frozenset(
    ("ALL", "AMD", "BAM", "BOB", "BSD", "BTN", "CDF", "COP", "CRC", "CUP", "CVE", "GEL", "MAD", "MDL", "MOP", "PEN")
) | {"PHP", "RON", "RUB", "SCR", "SOS", "SSP", "TOP", "TRY"}
_SYMBOLS = {"USD": "$", "US$": "$", "DOLLARS": "$", "EUR": "€", "EUROS": "€", "GBP": "£", "JPY": "¥", "INR": "₹"}
_CURRENCY_TOKEN = re.compile(r"(?:US|[RAC])?[$¢-¥₠-⃀]|(?<![A-Z])[A-Z]{3}(?![A-Z])")
_SAMPLE_ROWS = 1000
_MIN_CURRENCY_SHARE = 0.9  # Of a currency column's filled cells. The rest may be labels such as "unknown".

type RowFilter = Callable[[Log], Bools] | None  # The mask of the rows to keep in a range of a log. None keeps all.


def parse_currency(text: str) -> str:
    """The symbol of the currency that `text` is, or its ISO code if it has no common one. Empty for other text."""
    key = text.strip().upper()
    is_symbol = 0 < len(key) <= 3 and unicodedata.category(key[-1]) == "Sc" and key[:-1].isalpha() == (len(key) > 1)
    return _SYMBOLS.get(key) or (key if is_symbol or key in _ISO_CODES else "")


def find_header_currency(column: str) -> str:
    """The currency that the name `column` gives, as in `cost_eur` or `Cost (€)`, or the empty string."""
    words = [word for word in split_header(column) if word.upper() not in _AMBIGUOUS_CODES]
    symbols = [token for token in _CURRENCY_TOKEN.findall(column) if not token.isalpha()]
    return next(filter(None, map(parse_currency, [*words, *symbols])), "")


def find_cell_currency(log: Log, column: str) -> str:
    """The currency that the first cells of `column` in `log` are written with, or the empty string."""
    cells = to_text(log.read_cells(column, _SAMPLE_ROWS)).drop_null().to_pylist()
    return next(filter(None, map(parse_currency, _CURRENCY_TOKEN.findall(" ".join(cells).upper()))), "")


def list_row_currencies(log: Log, rows: RowFilter = None) -> dict[str, dict[str, str]]:
    """By column of `log` that holds currencies and is not ignored: those within `rows`, each with its label there."""
    currencies = {}
    for column in [name for name in log.columns if name not in log.ignored_columns][:MAX_SEARCHED_COLUMNS]:
        if _holds_currencies(log, column):
            labels = log.read_vocabulary(column)
            codes = np.flatnonzero(_count_labels(log, column, rows) if rows else labels.counts)
            currencies[column] = {parse_currency(labels.names[code]): labels.names[code] for code in codes}
            currencies[column].pop("", None)
    return currencies


def _count_labels(log: Log, column: str, select_rows: Callable[[Log], Bools]) -> Ints:
    def count_range(rows: Log) -> Ints:
        labels = rows.read_labels(column, needed=False)
        return np.bincount(labels.codes[select_rows(rows)] + 1, minlength=labels.count + 1)[1:]

    return np.asarray(sum(log.map_chunks(count_range)))


def _holds_currencies(log: Log, column: str) -> bool:
    profile = log.profile[column]
    if profile.type != "text" or not 0 < profile.distinct_count <= len(_ISO_CODES):
        return False
    currencies = [parse_currency(label) for label in profile.labels]
    share = profile.counts @ np.array(currencies, bool) / profile.counts.sum()
    return bool(share >= _MIN_CURRENCY_SHARE and set(currencies) - _AMBIGUOUS_CODES - {""})


def find_currency_question(log: Log, amounts: str, rows: RowFilter = None) -> Question | None:
    """The question to ask if the column `amounts` of `log` mixes currencies within `rows`.

    Unless its name or its cells give a currency, each amount is in the currency of its row.
    """
    if find_header_currency(amounts) or find_cell_currency(log, amounts):
        return None
    for column, currencies in list_row_currencies(log, rows).items():
        if len(currencies) > 1:
            text = (
                f"Column {quote_value(column)} holds {format_list(currencies.values(), max_count=4)}, so the amounts "
                f"in {quote_value(amounts)} cannot be added up. Convert them to one currency."
            )
            label = f"{quote_value(amounts)} is already in one currency, or is not money"
            return Question(text, [Answer(label, settings={"ignore": [column]})])
    return None


def find_currency_conflict(log: Log, amounts: str, rows: RowFilter = None) -> str:
    """The message of `find_currency_question` with these arguments, or the empty string if there is none."""
    question = find_currency_question(log, amounts, rows)
    return question.format_message() if question else ""
