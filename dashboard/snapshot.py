"""The stored form of a result: what its page displayed, as text, tables and Vega-Lite documents.

Drawing a snapshot runs no reporter and no view, and reads no findings type or settings model. Those can therefore
change in any release. The files in `tests/dashboard/stored/` fail when a change would break an earlier snapshot.
"""

import json
from collections.abc import Mapping
from importlib.metadata import version
from typing import Any, ClassVar, Self

import altair as alt
import pandas as pd

from slatelab.dashboard.charts.view import Card, Section, build_vega_lite_spec, get_view, list_presentations
from slatelab.engine.core.diagnostics import Severity
from slatelab.engine.core.result import Result
from slatelab.engine.core.storage import DocumentPart, Migration, VersionedDocument
from slatelab.engine.reporting.references import replace_names_with_labels
from slatelab.scenarios.settings import Setting, describe_settings


class StoredTile(DocumentPart):
    label: str
    value: str
    note: str
    help: str


class StoredCard(DocumentPart):
    title: str
    caption: str
    wide: bool
    chart: dict[str, Any] | None  # A Vega-Lite document, with its data and its "$schema".
    columns: list[str]
    rows: list[list[Any]]

    @classmethod
    def from_card(cls, card: Card) -> Self:
        """The stored form of `card`."""
        chart = None
        if card.chart is not None:
            spec, frames = build_vega_lite_spec(card.chart)
            datasets = {name: _encode_frame(frame, "records") for name, frame in frames.items()}
            chart = spec | {"datasets": spec.get("datasets", {}) | datasets}
        return cls(
            title=card.title,
            caption=replace_names_with_labels(card.caption),
            wide=card.wide,
            chart=chart,
            columns=list(map(str, card.data.columns)),
            rows=_encode_frame(card.data, "values"),
        )

    def to_card(self) -> Card:
        """The card to draw. Altair passes the document through without interpreting it."""
        chart = None if self.chart is None else alt.Chart(**self.chart)
        return Card(self.title, chart, pd.DataFrame(self.rows, columns=self.columns), self.caption, self.wide)


class StoredSection(DocumentPart):
    title: str
    tab: str  # The title of the tab that holds it.
    text: str  # The finding of a section that has its own computation.
    messages: dict[str, Severity]  # Its warnings.
    cards: list[StoredCard]


class Snapshot(VersionedDocument):
    """Everything that the page of a saved analysis displays and offers for download."""

    description: ClassVar[str] = "saved analysis"
    migrations: ClassVar[tuple[Migration, ...]] = ()

    release: str  # The version of Slatelab that computed it.
    headline: str
    details: list[str]
    messages: dict[str, Severity]
    tiles_title: str
    tiles: list[StoredTile]
    sections: list[StoredSection]
    method: str  # Markdown, which holds nothing from a user.
    inputs: list[tuple[str, str]]  # The description of the log, if any, and the settings: (label, text).
    files: dict[str, str]  # Text by file name.


def create_snapshot(result: Result, section_results: Mapping[str, Result], files: Mapping[str, str]) -> Snapshot:
    """The snapshot of a described `result`.

    Args:
        section_results: By title, the results of sections that have their own computation. The others are left out.
        files: What to offer for download.
    """
    shown = list_presentations(result)[0]
    view, model, values = get_view(shown.kind), type(result.scenario), result.scenario.model_dump(mode="json")
    settings = [(spec.title, _format_setting(spec, values[name])) for name, spec in describe_settings(model).items()]
    sections = [
        _store_section(section, section_results[section.title] if section.compute else shown)
        for section in view.sections
        if section.applies_to(result.scenario) and (section.compute is None or section.title in section_results)
    ]
    return Snapshot(
        release=version("slatelab"),
        headline=replace_names_with_labels(shown.headline, model),
        details=[replace_names_with_labels(sentence, model) for sentence in shown.details],
        messages=_store_messages(shown) | ({shown.basis: "info"} if shown.basis else {}),
        tiles_title=view.build_tiles_title(shown),
        tiles=[StoredTile.model_validate(tile, from_attributes=True) for tile in view.build_tiles(shown)],
        sections=[section for section in sections if section.cards],
        method=view.method,
        inputs=[*result.source.items(), *((label, text) for label, text in settings if text)],
        files=dict(files),
    )


def _store_section(section: Section, result: Result) -> StoredSection:
    text = " ".join([result.headline, *result.details]) if section.compute else ""
    return StoredSection(
        title=section.title,
        tab=section.tab or section.title,
        text=replace_names_with_labels(text, type(result.scenario)),
        messages=_store_messages(result) if section.compute else {},
        cards=list(map(StoredCard.from_card, section.build_cards(result))),
    )


def _format_setting(spec: Setting, value: Any) -> str:
    if spec.row is None or not value:
        return spec.format_value(value)
    return "; ".join(", ".join(f"{title}: {cell}" for title, cell in row.items()) for row in spec.format_rows(value))


def _store_messages(result: Result) -> dict[str, Severity]:
    model = type(result.scenario)
    return {replace_names_with_labels(text, model): severity for text, severity in result.classify_warnings().items()}


def _encode_frame(frame: pd.DataFrame, orient: Any) -> Any:
    return json.loads(frame.to_json(orient=orient, date_format="iso", double_precision=15))
