"""Normal forms of headers and labels, under which different spellings compare equal."""

import re
import unicodedata
from collections.abc import Iterable

_SEPARATORS = re.compile(r"[\W_]+")
CURRENCIES = {
    *("usd", "eur", "gbp", "jpy", "cny", "inr", "brl", "cad", "aud", "nzd", "chf", "sek", "nok", "dkk", "pln", "mxn"),
    *("krw", "sgd", "hkd", "zar", "dollars", "euros"),
}
_UNITS = {*CURRENCIES, "cpm", "pct", "percent", "utc", "micros", "flag", "flg"}
ID_ENDINGS = ("id", "key", "sk", "uuid", "guid")
INTEGER_PATTERN = r"^(-?\d+)[.,](?:00?|0{4,})$"  # 3.0 is 3, but 3,000 may not be.


def normalize_header(name: str) -> str:
    """The header `name` without case or separators: `Item ID`, `item-id` and `itemId` are equal."""
    return _SEPARATORS.sub("", unicodedata.normalize("NFKC", name).casefold()) or name


def split_header(name: str) -> list[str]:
    """The lowercase words of the header `name`: `isClicked` and `IS_CLICKED` have the same two."""
    return _SEPARATORS.sub(" ", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).casefold()).split()


def normalize_header_stem(name: str) -> str:
    """`name` normalized without its unit, and with one id suffix: `Price (CPM)` is price, `USER_SK` is userid."""
    return normalize_header(
        "".join("id" if word in ID_ENDINGS else word for word in split_header(name) if word not in _UNITS)
    )


def normalize_text(text: str) -> str:
    """`text` in NFKC form with single spaces, and `3.0` as `3`."""
    return re.sub(INTEGER_PATTERN, r"\1", " ".join(unicodedata.normalize("NFKC", text).split()))


def normalize_label(name: str) -> str:
    """The label `name` without case: `Short Video` equals `short_video`, but `C++` does not equal `C`."""
    return normalize_text(name).casefold().replace("_", " ")


def match_column_family(prefix: str, headers: Iterable[str]) -> list[tuple[str, str]]:
    """(action, header) for the `headers` with `prefix`, such as `Target Prob news` for `target_prob_`.

    They are sorted by action, and numbered actions numerically.
    """
    pattern = re.compile(
        r"[\s_.-]?".join(map(re.escape, _SEPARATORS.split(prefix.strip("_")))) + r"[\s_.-](.+)", re.IGNORECASE
    )
    members = [(normalize_text(match[1]), header) for header in headers if (match := pattern.fullmatch(header))]
    return sorted(members, key=lambda member: (member[0].isdecimal() and len(member[0]), normalize_label(member[0])))
