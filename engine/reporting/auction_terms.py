"""The words for money and for value in a pacing result: dollars and conversions in the study, the log's in a replay."""

import re
from dataclasses import dataclass

from slatelab.engine.core.result import Result
from slatelab.engine.text import capitalize_first, format_currency_prefix, format_money


@dataclass(frozen=True)
class AuctionTerms:
    """A currency's symbol or code, which may be empty, and the noun for what the value counts."""

    currency: str
    plural: str
    singular: str

    @classmethod
    def from_names(cls, currency: str, value_name: str) -> AuctionTerms:
        """For `value_name`, which is a plural such as "app installs", a mass noun such as "revenue", or empty."""
        if not value_name.endswith("s") and " of " not in value_name:
            value_name = f"units of {value_name or 'value'}"
        head, separator, tail = value_name.partition(" of ")
        singular = re.sub(r"(?<=ch|sh|ss)es$|s$", "", re.sub(r"(?<=..)ies$", "y", head), count=1)
        return cls(currency, value_name, singular + separator + tail)

    @property
    def title(self) -> str:
        """`plural` with a capital."""
        return capitalize_first(self.plural)

    @property
    def currency_prefix(self) -> str:
        return format_currency_prefix(self.currency)

    def format_money(self, amount: float) -> str:
        """The magnitude of `amount` in `currency`."""
        return format_money(amount, self.currency)


STUDY_TERMS = AuctionTerms("$", "conversions", "conversion")


def get_terms(result: Result) -> AuctionTerms:
    """The terms of a simulated or replayed `result`."""
    if result.kind != "replay":
        return STUDY_TERMS
    return AuctionTerms.from_names(result.findings.currency, result.findings.value_name)
