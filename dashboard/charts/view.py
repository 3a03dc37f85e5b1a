"""How a kind of Result is displayed. Pages, the report and notebooks all draw these, so none imports Streamlit.

Titles, captions and tiles are plain text. Only `View.method` is Markdown, and it holds nothing from a user.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from threading import Lock
from typing import Any, cast

import altair as alt
import pandas as pd

from slatelab.engine.core.result import Result
from slatelab.engine.reporting.comparison import describe_as_comparison
from slatelab.engine.runtime.executor import ExecutionContext
from slatelab.scenarios.registry import ENTRIES
from slatelab.scenarios.settings import Settings

type Chart = alt.Chart | alt.LayerChart | alt.FacetChart | alt.VConcatChart | alt.HConcatChart
_ALTAIR_LOCK = Lock()  # Its data transformer and theme are set for the whole process.


@dataclass(frozen=True, eq=False)
class Card:
    title: str
    chart: Chart | None  # Without a chart, the data is shown as a table, so give it readable columns.
    data: pd.DataFrame  # What its CSV download holds. Never a user's raw rows: reports are passed around.
    caption: str = ""  # What to look at.
    wide: bool = False  # Takes a whole row, not half.
    overlay: bool = False  # Lines in one panel, over which a comparison may draw the baseline's.

    @classmethod
    def from_message(cls, title: str, text: str) -> Card:
        """A card with `text` instead of a chart that has nothing to show."""
        return cls(title, None, pd.DataFrame(), text, wide=True)

    def to_standalone_chart(self, titled: bool = True) -> Chart:
        """The chart with a fixed width, for use outside a page, and with its title if `titled`."""
        assert self.chart is not None
        chart = self.chart.properties(title=self.title) if titled else self.chart
        single = isinstance(chart, alt.Chart | alt.LayerChart)
        return chart.properties(width=820 if self.wide else 380) if single else chart


@dataclass(frozen=True)
class Tile:
    """A headline number."""

    label: str
    value: str
    note: str = ""  # A short line below it, such as its interval.
    help: str = ""


@dataclass(frozen=True)
class Section:
    """A tab. With `compute`, it runs its own job when it is opened, and `build_cards` receives that Result."""

    title: str
    build_cards: Callable[[Result], list[Card]]
    compute: Callable[[Any, ExecutionContext], Result] | None = None  # (scenario, context)
    relative_cost: float = 1  # How many times the scenario's own time `compute` takes.
    applies_to: Callable[[Any], bool] = lambda scenario: True
    tab: str = ""  # Sections with the same `tab` share a tab of that title, and a menu in it selects one.


@dataclass(frozen=True)
class View:
    question: str
    build_tiles: Callable[[Result], list[Tile]]
    sections: tuple[Section, ...]  # The first is open at the start.
    method: str = ""  # "How this is computed", with $formulas$.
    build_tiles_title: Callable[[Result], str] = lambda result: ""  # For tiles that all show one metric.


def localize_currency(build_cards: Callable[[Result], list[Card]]) -> Callable[[Result], list[Card]]:
    """`build_cards`, with the `$` in its charts' d3 formats standing for the currency of the result's spend."""

    def build_localized_cards(result: Result) -> list[Card]:
        cards, spend = build_cards(result), result.labels.metrics.get("spend")
        if spend is None or spend.prefix == "$":
            return cards
        number = alt.NumberLocale(currency=[spend.prefix, ""], decimal=".", grouping=[3], thousands=",")
        locale = alt.Locale(number=number)
        return [replace(card, chart=card.chart.configure(locale=locale)) if card.chart else card for card in cards]

    return build_localized_cards


def list_ready_sections(result: Result) -> list[Section]:
    """The sections that can be drawn from `result` with no further computation."""
    return [
        part for part in get_view(result.kind).sections if part.compute is None and part.applies_to(result.scenario)
    ]


def group_tabs(kind: str, settings: Settings) -> dict[str, list[Section]]:
    """The sections of a Result of this `kind` that apply to `settings`, by the title of their tab."""
    tabs: dict[str, list[Section]] = {}
    for section in get_view(kind).sections:
        if section.applies_to(settings):
            tabs.setdefault(section.tab or section.title, []).append(section)
    return tabs


def list_presentations(result: Result) -> list[Result]:
    """The views of `result`: its comparison, if it has a baseline, and then itself."""
    return [describe_as_comparison(result), result] if result.parts and result.kind != "comparison" else [result]


def get_view(kind: str) -> View:
    """The view that is registered for results of this `kind`."""
    return cast(View, ENTRIES[kind].load_part("view"))


def _register_dataset(data: pd.DataFrame, datasets: dict[str, pd.DataFrame]) -> dict[str, str]:
    name = next((name for name, frame in datasets.items() if frame is data), f"data{len(datasets)}")
    datasets[name] = data
    return {"name": name}


alt.data_transformers.register("slatelab", _register_dataset)  # type: ignore[arg-type]


def build_vega_lite_spec(chart: Chart) -> tuple[dict[str, Any], dict[str, pd.DataFrame]]:
    """The data's names do not depend on its values, so a browser can redraw a chart without compiling it again.

    The schema check, which takes longer than a simulation, is left to the tests.
    """
    datasets: dict[str, pd.DataFrame] = {}
    with _ALTAIR_LOCK, alt.theme.enable("none"), alt.data_transformers.enable("slatelab", datasets=datasets):
        return chart.to_dict(validate=False), datasets
