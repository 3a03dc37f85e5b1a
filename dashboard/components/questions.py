"""Input errors and open questions about a log, with a button for each answer."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import streamlit as st

from slatelab.dashboard.components.markdown import escape_label, escape_markdown, format_message
from slatelab.dashboard.components.notes import draw_alerts, draw_routine_notes
from slatelab.dashboard.state.analysis import AnalysisState
from slatelab.dashboard.state.column_uses import ColumnUse, apply_answer
from slatelab.engine.analyses.protocol import get_analysis
from slatelab.engine.core.diagnostics import Diagnostic
from slatelab.engine.core.result import Result
from slatelab.engine.data.questions import Answer, QuestionError
from slatelab.engine.reporting.reporter import format_diagnostic
from slatelab.engine.text import format_count, quote_label
from slatelab.scenarios.errors import InputError

_DIRECTION_ANSWERS = {
    "More is better": "higher_is_better",
    "Less is better": "lower_is_better",
    "Not an outcome": "ignore",
}


@contextmanager
def display_input_errors() -> Iterator[None]:
    """Draw an InputError that the block raises, and continue after the block."""
    try:
        yield
    except InputError as error:
        draw_input_error(error)


def draw_input_error(error: InputError, state: AnalysisState | None = None) -> None:
    """Draw `error`. With a `state` to apply them to, the answers to its questions are buttons."""
    model = get_analysis(state.analysis).settings if state else None
    if not isinstance(error, QuestionError):
        st.error(format_message(str(error), model), icon=":material/error:")
        return
    if len(error.questions) > 1:
        st.markdown(f"**{format_count(len(error.questions), 'thing')} to settle before there is an answer**")
    for question in error.questions:
        if not (question.answers and state):
            st.error(format_message(question.text, model), icon=":material/error:")
            continue
        with st.container(border=True):
            st.markdown(f":orange[:material/help:] {format_message(question.text, model)}")
            with st.container(horizontal=True, gap="xsmall"):
                _draw_answers(state, question.answers, question.text)


def draw_diagnostics(diagnostics: Sequence[Diagnostic]) -> None:
    """Draw the `diagnostics` of reading a log, by severity."""
    messages = {format_diagnostic(diagnostic): diagnostic.severity for diagnostic in diagnostics}
    draw_alerts(messages)
    draw_routine_notes(messages)


def draw_direction_questions(state: AnalysisState, result: Result) -> None:
    """For each outcome of `result` whose direction is unknown, draw the buttons that settle it in `state`."""
    diagnostics = [diagnostic for diagnostic in result.diagnostics if diagnostic.code == "decisions.unknown_direction"]
    for column in dict.fromkeys(name for diagnostic in diagnostics for name in diagnostic.parameters["columns"]):
        with st.container(horizontal=True, vertical_alignment="center", gap="xsmall"):
            st.markdown(f":orange[:material/help:] For **{escape_markdown(quote_label(column))}**:", width="content")
            for label, setting in _DIRECTION_ANSWERS.items():
                use = ColumnUse(label, setting=setting)
                st.button(label, key=f"{setting}:{column}", on_click=state.assign_use, args=[column, use])


def _draw_answers(state: AnalysisState, answers: Sequence[Answer], key: str) -> None:
    for index, answer in enumerate(answers):
        st.button(
            escape_label(answer.label),
            key=f"answer:{key}:{index}",
            on_click=lambda answer=answer: state.update_values(apply_answer(state.values, answer)),
            wrap=True,
        )
