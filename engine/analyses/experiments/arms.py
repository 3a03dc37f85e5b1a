"""The arms of a test: their names, which is the control, and the share of users that each should have."""

from slatelab.engine.data import Log
from slatelab.engine.data.labels import find_label_indices
from slatelab.engine.data.names import split_header
from slatelab.engine.data.questions import Answer, Question, QuestionError
from slatelab.engine.text import format_list
from slatelab.scenarios.errors import InputError, format_unknown_name, quote_value
from slatelab.scenarios.experiment import MAX_ARMS, ExperimentSettings

_CONTROL_WORDS = {"control", "ctrl", "baseline", "holdout"}
_CONTROL_NAMES = ("a", "0", "false", "off")  # By convention alone, so any arm with one of the words above comes first.


def list_arms(log: Log) -> list[str]:
    """The labels of the role 'arm' in `log`, in the order of their codes."""
    column = log.roles["arm"]
    # The vocabulary of a long log's column of ids would not fit in memory.
    if log.profile[column].distinct_count > MAX_ARMS or len(arms := log.read_vocabulary(column).names) > MAX_ARMS:
        raise InputError(
            f"Column {quote_value(column)} holds over {MAX_ARMS} values, which is the limit on arms. If they are "
            "hash buckets, add a column that says which arm each belongs to."
        )
    if len(arms) < 2:
        found = f"only {quote_value(arms[0])}" if arms else "no value"
        raise InputError(f"Column {quote_value(column)} holds {found}. A test needs a control and at least one arm.")
    return arms


def find_control(arms: list[str], stated: str | None) -> int:
    """The index in `arms` of the `stated` control, or else of the one arm that is named like a control."""
    if stated:
        return find_arm(arms, stated)
    named = [index for index, arm in enumerate(arms) if not _CONTROL_WORDS.isdisjoint(split_header(arm))]
    exact = [index for index in named if arms[index].casefold() == "control"]
    conventional = [int(index) for index in find_label_indices(_CONTROL_NAMES, arms) if index >= 0]
    if len(matches := exact or named or conventional) == 1:
        return matches[0]
    answers = [Answer(f"The control is {quote_value(arm)}", settings={"control": arm}) for arm in arms]
    raise QuestionError(Question(f"The arms are {format_list(arms)}. Which is the control?", answers))


def find_arm(arms: list[str], name: str) -> int:
    """The index in `arms` of the arm called `name`. An unknown name raises InputError."""
    if (index := int(find_label_indices([name], arms)[0])) < 0:
        raise InputError(format_unknown_name("arm", name, arms))
    return index


def resolve_split(arms: list[str], control: int, settings: ExperimentSettings) -> list[float]:
    """The planned share of users in each of `arms`, of which that at the index `control` is the control."""
    if not (entries := settings.list_planned_shares()):
        return [1 / len(arms)] * len(arms)
    names, shares = (list(column) for column in zip(*entries, strict=True))
    if all(names):
        by_index = dict(zip((find_arm(arms, name) for name in names), shares, strict=True))
        if len(by_index) < len(entries):
            raise InputError("Setting 'split' names an arm twice.")
        if missing := [arm for index, arm in enumerate(arms) if index not in by_index]:
            raise InputError(f"Setting 'split' gives no share for {format_list(missing)}.")
        return [by_index[index] for index in range(len(arms))]
    if len(shares) != len(arms):
        raise InputError(f"Setting 'split' has {len(shares)} shares, and the arms are {format_list(arms)}.")
    control_first = [*shares[1 : control + 1], shares[0], *shares[control + 1 :]]
    if control_first == shares:
        return shares
    answers = [
        Answer(
            f"The control has {100 * order[control]:.3g}%",
            settings={"split": tuple(f"{arm}={100 * share:.6g}%" for arm, share in zip(arms, order, strict=True))},
        )
        for order in (control_first, shares)
    ]
    text = f"The planned split does not say which share is whose. The arms are {format_list(arms)}."
    raise QuestionError(Question(text, answers))
