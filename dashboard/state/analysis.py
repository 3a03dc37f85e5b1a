"""A browser tab's state on the "Your data" page, and the link that restores it.

    /your_data?analysis=replay&log=<id>&settings={"budget":500,"columns":{…}}&v=1

A sample's link has `sample=<name>` instead of `log`. An upload has no link until it is stored. `rerun=<id>` starts
from the settings of a saved analysis.
"""

import json
from collections import Counter
from collections.abc import Callable, Hashable, Mapping
from dataclasses import dataclass, field, replace
from itertools import count
from typing import Any
from urllib.parse import urlencode

from slatelab.dashboard.state import log_store
from slatelab.dashboard.state.column_uses import (
    ColumnUse,
    Proposals,
    Values,
    accept_proposals,
    assign_use,
    get_displayed_roles,
    match_settings,
)
from slatelab.dashboard.state.loaded_log import LoadedLog, get_sample_upload, load_log
from slatelab.dashboard.state.rerun import RERUN_PARAMETER, Rerun, load_rerun
from slatelab.engine.analyses.decisions.demotion import list_item_types
from slatelab.engine.analyses.protocol import get_analysis
from slatelab.engine.core.result import Result
from slatelab.engine.data import open_log
from slatelab.engine.data.roles import HeaderIndex, match_column_names
from slatelab.engine.reporting.run_changes import add_changes
from slatelab.engine.text import format_list
from slatelab.scenarios.errors import InputError
from slatelab.scenarios.experiment import MAX_ARMS
from slatelab.scenarios.serialization import FORMAT_VERSION, MAX_LINK_CHARACTERS, check_version
from slatelab.scenarios.settings_file import parse_settings_file

_key_counter = count()


@dataclass(slots=True)
class AnalysisState:
    """What the user has entered. Widgets start at `initial_values`, and are recreated whenever `key` changes."""

    analysis: str = "evaluate"
    log: LoadedLog | None = None
    values: dict[str, Any] = field(default_factory=dict)  # The settings as they were last entered, valid or not.
    is_confirmed: bool = False  # Whether the user has accepted the column roles.
    valid_values: dict[str, Any] = field(default_factory=dict)  # The last valid settings: what the address bar holds.
    other_analyses: dict[str, tuple[Values, bool]] = field(default_factory=dict)  # Their `values` and `is_confirmed`.
    previous_columns: list[str] = field(default_factory=list)  # Without a log: those of the one that `values` are for.
    notice: str = ""  # What became of earlier choices or of a settings file. It is shown until the next confirmation.
    rerun: Rerun | None = None  # The saved analysis that this repeats.
    column_order: list[str] = field(init=False, default_factory=list)  # The table's, once it has been drawn.
    choices: dict[Hashable, list[str]] = field(init=False, default_factory=dict)  # Item types or arms, by columns.
    initial_values: dict[str, Any] = field(init=False)
    revisions: Counter[str] = field(init=False, default_factory=Counter)  # By setting: how often its widget was reset.
    key: str = field(init=False, default_factory=lambda: f"analysis{next(_key_counter)}")

    def __post_init__(self) -> None:
        self.values = get_analysis(self.analysis).settings.create({}).model_dump(mode="json") | self.values
        self.initial_values = dict(self.values)

    def update_values(self, changes: Values) -> None:
        """Apply `changes` that do not come from a setting's own widget. Only the widgets that they affect are reset."""
        for name, value in changes.items():
            if value != self.values[name]:
                self.values[name] = self.initial_values[name] = value
                self.revisions[name] += 1

    def propose_roles(self, values: Values | None = None) -> Proposals:
        """The proposals for the log under `values`, by default the current ones."""
        assert self.log is not None
        return self.log.propose_roles(self.analysis, self.values if values is None else values)

    def assign_use(self, column: str, use: ColumnUse) -> None:
        """Give `column` this `use` and no other."""
        self.update_values(assign_use(get_analysis(self.analysis), self.values, column, use, self.propose_roles))

    def confirm_columns(self, proposals: Proposals) -> None:
        """Record that the user has accepted the `proposals` that the page showed."""
        self.update_values({"columns": accept_proposals(self.values, proposals)})
        self.is_confirmed, self.notice = True, ""
        self.rerun = self.rerun and replace(self.rerun, pending_values={})

    def load_settings_file(self, content: bytes) -> None:
        """Replace the values by those of the `settings.json` in `content`. An invalid file raises InputError."""
        assert self.log is not None
        spec, stored = get_analysis(self.analysis), parse_settings_file(content, self.analysis)
        values = spec.settings.create(stored.values).model_dump(mode="json")
        values, absent = match_settings(spec.settings, values, self.log.column_names)
        self.propose_roles(values)  # Raises InputError for a role that does not exist.
        self.update_values(values)
        self.is_confirmed = self.is_confirmed and not absent
        self.notice = f"The settings file is loaded.{_describe_absent_columns(absent)}"
        if stored.sweep:
            self.notice += f" Its sweep of {format_list(stored.sweep)} runs only from the command."

    def add_changes(self, result: Result) -> Result:
        """`result` with what changed since the saved analysis that this state repeats, if it repeats one."""
        return add_changes(result, self.rerun.record if self.rerun else None)

    def recreate_widgets(self) -> AnalysisState:
        """A state whose new widgets start at the current values."""
        return replace(self)

    def switch_analysis(self, analysis: str) -> AnalysisState:
        """The state for `analysis`. It keeps an upload, with the choices for it in this and in other analyses."""
        if analysis == self.analysis and not (self.log and self.log.sample_name):
            return self.recreate_widgets()
        if self.log and self.log.sample_name:
            return AnalysisState(analysis)
        others = self.other_analyses | {self.analysis: (self.values, self.is_confirmed)}
        values, is_confirmed = others.pop(analysis, ({}, False))
        if (spec := get_analysis(analysis)).roles == get_analysis(self.analysis).roles:
            shared = {name: value for name, value in self.values.items() if name in spec.settings.model_fields}
            values, is_confirmed = {**values, **shared}, self.is_confirmed
        return replace(
            self,
            analysis=analysis,
            values=dict(values),
            is_confirmed=is_confirmed,
            valid_values={},
            other_analyses=others,
            notice="",
            rerun=None,
        )

    def open_evaluation(self, values: Values) -> AnalysisState:
        """The confirmed state that runs `evaluate` with these `values` on the same log, even if that is a sample."""
        assert self.log is not None
        # A sample's link names its own analysis, so another analysis gets it as an upload.
        log = load_log(self.log.source) if self.log.sample_name else self.log
        others = self.other_analyses | {self.analysis: (self.values, self.is_confirmed)}
        others.pop("evaluate", None)
        return AnalysisState("evaluate", log, dict(values), is_confirmed=True, other_analyses=others)

    def list_item_types(self) -> list[str]:
        """The log's item types that could be demoted under the current values, or none while those are invalid."""
        item_type = self.values.get("item_type")
        return self._list_choices(
            ("action", "item_type"),
            lambda log, action, column: list_item_types(log, action, column or item_type),
            item_type,
        )

    def list_arms(self) -> list[str]:
        """The arms of an A/B test's log under the current values, or none while those are invalid."""
        return self._list_choices(("arm",), lambda log, arm: list(log.read_labels(arm).names[:MAX_ARMS]) if arm else [])

    def _list_choices(
        self, roles: tuple[str, ...], read: Callable[..., list[str]], setting: Hashable = None
    ) -> list[str]:
        """`read(log, *columns)` for the columns of `roles`, cached by those and by any `setting` that it reads."""
        assert self.log is not None
        try:
            displayed = get_displayed_roles(self.propose_roles())
            columns = [displayed.get(role) for role in roles]
            if (key := (self.log.cache_token, setting, *columns)) not in self.choices:
                with open_log(self.log.source) as log:
                    self.choices[key] = read(log, *columns)
        except InputError:
            return []
        return self.choices[key]

    def remove_log(self) -> AnalysisState:
        """The state without its log. Unless that is a sample, it keeps the choices for a corrected file."""
        if self.log is None or self.log.sample_name:
            return AnalysisState(self.analysis)
        return AnalysisState(
            self.analysis,
            values=self.values,
            other_analyses=self.other_analyses,
            previous_columns=self.log.column_names,
            rerun=self.rerun,
        )

    def replace_log(self, log: LoadedLog) -> AnalysisState:
        """The state for `log`. It keeps the choices if `log` and the previous one share most of their columns."""
        if self.rerun and self.rerun.pending_values:
            return self._start_rerun(self.rerun, log)
        previous_columns = self.log.column_names if self.log else self.previous_columns
        headers = HeaderIndex(log.column_names)
        shared_count = sum(bool(headers.list_matches(name)) for name in previous_columns)
        if not shared_count or 2 * shared_count < min(len(previous_columns), len(log.column_names)):
            return AnalysisState(self.analysis, log)
        values, absent = match_settings(get_analysis(self.analysis).settings, self.values, log.column_names)
        others: dict[str, tuple[Values, bool]] = {
            name: (match_settings(get_analysis(name).settings, other_values, log.column_names)[0], False)
            for name, (other_values, _) in self.other_analyses.items()
        }
        has_choices = self.values != AnalysisState(self.analysis).values
        notice = f"Your choices for the previous file are kept.{_describe_absent_columns(absent)}" * has_choices
        return AnalysisState(self.analysis, log, values, other_analyses=others, notice=notice, rerun=self.rerun)

    def _start_rerun(self, rerun: Rerun, log: LoadedLog) -> AnalysisState:
        """The state that repeats `rerun` on `log`: at once, if that has every column that the settings name."""
        values, absent = match_settings(get_analysis(self.analysis).settings, rerun.pending_values, log.column_names)
        if not absent:
            return AnalysisState(self.analysis, log, values, is_confirmed=True, rerun=replace(rerun, pending_values={}))
        notice = f"This log lacks {format_list(absent)}. Choose other columns, or join the file that has them."
        return AnalysisState(self.analysis, log, values, notice=notice, rerun=rerun)

    def to_query(self) -> dict[str, str]:
        """The query string: a complete link if the log is a sample or is stored, and its settings have been valid.

        Settings that are too long for a link, as those with a large policy are, get none.
        """
        if self.log and self.log.has_link and self.valid_values:
            name = self.log.sample_name
            query = self.build_query({"sample": name} if name else {"log": self.log.stored_id})
            if len(urlencode(query)) <= MAX_LINK_CHARACTERS:
                return query
        return {"analysis": self.analysis} | ({RERUN_PARAMETER: self.rerun.entry.id} if self.rerun else {})

    def build_query(self, log_parameter: Mapping[str, str]) -> dict[str, str]:
        """The query string that applies the last valid settings to the log that `log_parameter` names."""
        return {
            "analysis": self.analysis,
            **log_parameter,
            "settings": json.dumps(self.valid_values, separators=(",", ":"), ensure_ascii=False),
            "v": str(FORMAT_VERSION),
        }


def create_sample_state(analysis: str, name: str) -> AnalysisState:
    """The state that runs `analysis` on its sample `name`."""
    upload, settings = get_sample_upload(analysis, name)
    values = get_analysis(analysis).settings.create(settings).model_dump(mode="json")
    return AnalysisState(analysis, load_log(upload, sample_name=name), values, is_confirmed=True, valid_values=values)


def parse_analysis_query(query: Mapping[str, str]) -> AnalysisState:
    """The state that a link's `query` describes. An invalid link raises InputError."""
    analysis = query.get("analysis", "evaluate")
    spec = get_analysis(analysis)
    if RERUN_PARAMETER in query:
        rerun = load_rerun(query[RERUN_PARAMETER])
        return AnalysisState(rerun.record.analysis, rerun=rerun)
    if query.keys() == {"log"}:  # From the list of stored logs, which knows no settings.
        return AnalysisState(analysis, load_log(log_store.read_log(query["log"]), stored_id=query["log"]))
    if not query.keys() & {"log", "sample", "settings"}:
        return AnalysisState(analysis)
    if not query.keys() >= {"settings", "v"}:
        raise InputError("This link lacks its settings or its format version 'v': it was probably cut short.")
    check_version(query["v"])
    values = spec.settings.create(_parse_settings(query["settings"])).model_dump(mode="json")
    if "sample" in query:
        log = load_log(get_sample_upload(analysis, query["sample"])[0], sample_name=query["sample"])
    else:
        log = load_log(log_store.read_log(query.get("log", "")), stored_id=query["log"])
    # Raises InputError for a role or a column that does not exist.
    match_column_names(spec.roles, HeaderIndex(log.column_names), values["columns"])
    return AnalysisState(analysis, log, values, is_confirmed=True, valid_values=values)


def _describe_absent_columns(names: list[str]) -> str:
    return f" The choices for {format_list(names)} are dropped: not in this log." if names else ""


def _parse_settings(text: str) -> dict[str, Any]:
    try:
        settings = json.loads(text[:MAX_LINK_CHARACTERS])
    except ValueError, RecursionError:
        settings = None
    if not isinstance(settings, dict):
        raise InputError("This link is damaged: its settings cannot be read.")
    return settings
