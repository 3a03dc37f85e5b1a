"""Questions about what a log means. They are collected, so that the user gets all of them in one message."""

import json
import shlex
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

from slatelab.scenarios.errors import InputError


@dataclass(frozen=True)
class Answer:
    """One way to settle a question. The command prints it as options, and the page offers it as a button."""

    label: str  # A statement about the log, without a full stop: "'t' orders the steps of a session".
    columns: Mapping[str, str] = field(default_factory=dict)  # By role: a column, or UNSET.
    settings: Mapping[str, Any] = field(default_factory=dict)  # A list extends its setting; a tuple replaces it.

    def format_options(self) -> str:
        """The options of the command that give this answer."""
        options = [("--column", f"{role}={column}") for role, column in self.columns.items()]
        options += [("--set", f"{name}={_format_setting(value)}") for name, value in self.settings.items()]
        return " ".join(map(shlex.join, options))


@dataclass(frozen=True)
class Question:
    """What the values of a log leave open, or what is invalid in them. Only a corrected file settles some."""

    text: str  # Whole sentences that name the columns, and no option of the command.
    answers: Sequence[Answer] = ()

    def format_message(self) -> str:
        """The text, and one line for each answer with its options."""
        return "\n".join([self.text, *(f"   {answer.label}: {answer.format_options()}" for answer in self.answers)])


class QuestionError(InputError):
    """One or more `questions` that must be settled before a log can be analyzed. `assumptions` end the message."""

    def __init__(self, *questions: Question, assumptions: Sequence[str] = ()) -> None:
        self.questions = questions
        messages = [question.format_message() for question in questions]
        if len(messages) > 1:
            numbered = (f"{number}. {message}" for number, message in enumerate(messages, 1))
            messages = [f"The log leaves {len(messages)} things to settle.", *numbered]
        messages += [f"Settled by the values: {'; '.join(assumptions)}."] * bool(assumptions)
        super().__init__("\n".join(messages))

    def __reduce__(self) -> tuple[Any, ...]:
        return QuestionError, self.questions, {"args": self.args}


class QuestionList:
    """Collects the questions and the errors of independent checks."""

    def __init__(self) -> None:
        self._questions: dict[str, Question] = {}
        self.assumptions: list[str] = []  # What was open by the names, as phrases. It needs no answer.
        self.error_count = 0  # The blocks of `collect_errors` that did not finish.

    def __len__(self) -> int:
        return len(self._questions)

    def add_question(self, text: str, *answers: Answer) -> None:
        """Add a question with this `text` and these `answers`, unless it is already there."""
        self._questions.setdefault(text, Question(text, answers))

    @contextmanager
    def collect_errors(self) -> Iterator[None]:
        """Add an InputError that the block raises, and continue after the block."""
        try:
            yield
        except InputError as error:
            self.error_count += 1
            for question in error.questions if isinstance(error, QuestionError) else [Question(str(error))]:
                self.add_question(question.text, *question.answers)

    def raise_questions(self) -> None:
        """Raise QuestionError if any question is open."""
        if self._questions:
            raise QuestionError(*self._questions.values(), assumptions=self.assumptions)


def _format_setting(value: Any) -> str:
    if isinstance(value, list | tuple):
        is_plain = value and not any("," in str(entry) or str(entry).startswith(("[", '"')) for entry in value)
        return ",".join(map(str, value)) if is_plain else json.dumps(list(value), ensure_ascii=False)
    return str(value).lower() if isinstance(value, bool) else str(value)
