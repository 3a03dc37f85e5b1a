from contextlib import ExitStack

import pandas as pd
import pytest

from slatelab.engine.data import Upload, open_log
from slatelab.engine.data.questions import QuestionList
from slatelab.scenarios.base import LogSettings


@pytest.fixture
def open_source():
    """Opens a source, the text or bytes of a file, or columns given by name, until the test ends."""
    with ExitStack() as stack:

        def enter_log(source=None, **columns):
            if isinstance(source, str | bytes):
                source = Upload("log.csv", source.encode() if isinstance(source, str) else source)
            return stack.enter_context(open_log(pd.DataFrame(columns) if source is None else source))

        yield enter_log


@pytest.fixture
def assign_roles():
    """Assigns `roles` in a log, and raises the questions that remain."""

    def assign_or_raise(log, roles, ignore=(), **chosen):
        questions = QuestionList()
        assignment = log.assign_roles(roles, LogSettings(columns=chosen, ignore=ignore), questions)
        questions.raise_questions()
        return assignment

    return assign_or_raise
