"""The column roles of a decision log, and the structure that they give it: single rows, slates or sessions."""

from collections.abc import Collection

from slatelab.engine.analyses.decisions.structure import INDEPENDENT_ROWS, create_session_answer
from slatelab.engine.core.diagnostics import create_warning
from slatelab.engine.data import TIME_SPEC, UNIT_SPEC, ColumnSpec, Log
from slatelab.engine.data.questions import QuestionList
from slatelab.engine.data.roles import CLICK_NAMES, SESSION_NAMES, STEP_NAMES
from slatelab.engine.ope.feedback import FeedbackKind
from slatelab.scenarios.errors import quote_value

MISSING_PROPENSITY_MESSAGE = (
    "No column was found for the role 'propensity', the logging policy's probability of each logged action. Choose its "
    "column (--column propensity=NAME). If the logging policy chose at random but that was not recorded, a one-step "
    "log can estimate the logging policy's probabilities (--set estimate_propensities=true). If it never chose at "
    "random, its probability is 1 on every row: add that column to see what cannot be known, and a plan for exploring. "
    "A ranker that shows several items needs none: give its log a request id, a position and the candidates' scores."
)
# Any of these gives the logging policy's probabilities. Single decisions need the first.
PROPENSITY_ROLES = ("propensity", "propensity_prefix", "propensity_slate", "propensity_marginal", "logger_score")

_CANDIDATE, _SLATES, _SESSIONS = "Say what one candidate's column holds", "Slates", "Sessions"
_OTHER_LOGS = "Sampled rows, late rewards and changing catalogs"
_RANKERS = "Logs of a ranker, with its scores"

_ACTION = ColumnSpec(
    "action",
    "Action",
    "What was shown or done.",
    (
        "item",
        "item_id",
        "arm",
        "action_id",
        "ad_id",
        "product_id",
        "sku",
        "served_sku",
        "served_item",
        "treatment",
        "variant",
    ),
    required=True,
    fits=lambda column: column.is_label and column.is_complete and 1 < column.distinct_count < len(column.codes),
    evidence="Labels that repeat",
)
_REWARD = ColumnSpec(
    "reward",
    "Reward",
    "What came back: a click, or any number such as revenue.",
    (*CLICK_NAMES, "conversion", "converted", "outcome"),
    required=True,
    fits=lambda column: len(column.values) > 0 and not column.is_identifier,
    evidence="Numbers that could be an outcome",
)
_PROPENSITY = ColumnSpec(
    "propensity",
    "Logging policy's probability",
    "The chance that the logging policy had of choosing this action. In a slate: given the items above it.",
    (
        "propensity_score",
        "pscore",
        "logging_prob",
        "logging_probability",
        "action_prob",
        "propensity_conditional",
        "serve_prob",
        "serving_prob",
        "selection_prob",
    ),
    expected=True,
    fits=lambda column: column.is_probability and column.values[0] > 0,
    evidence="Numbers between 0 and 1",
)
TARGET_ROLES = (
    ColumnSpec(
        "target_propensity",
        "Candidate's probability",
        "The candidate's probability of the logged action. In a slate: given the items above it.",
        ("target_probability", "target_pscore", "target_conditional"),
        group=_CANDIDATE,
    ),
    ColumnSpec("target_action", "Candidate's action", "The action that the candidate would choose.", group=_CANDIDATE),
)
_FORMS = {
    "prefix": "the list from the top down to this item",
    "slate": "the whole list",
    "marginal": "this item in this position, whatever else is shown",
}

ROLES = (
    _ACTION,
    _REWARD,
    _PROPENSITY,
    UNIT_SPEC,
    TIME_SPEC,
    ColumnSpec(
        "impression_id",
        "Impression",
        "The id of one decision, which shows up rows that a join has copied.",
        ("decision_id", "imp_id"),
    ),
    ColumnSpec(
        "weight",
        "Row weight",
        "How many events a sampled row stands for.",
        ("sample_weight", "sampling_weight"),
        group=_OTHER_LOGS,
    ),
    ColumnSpec("reward_time", "Reward time", "When the reward arrived; empty if none has.", group=_OTHER_LOGS),
    ColumnSpec(
        "action_count",
        "Available actions",
        "How many actions the uniform candidate could choose among on this row.",
        group=_OTHER_LOGS,
    ),
    *TARGET_ROLES,
    ColumnSpec(
        "slate_id",
        "Slate or request",
        "The same on all rows of one list or request.",
        ("slate", "request_id", "request", "list_id", "query_id"),
        group=_SLATES,
    ),
    ColumnSpec(
        "position", "Position", "Where the item was shown; empty if it was not.", ("slot", "pos"), group=_SLATES
    ),
    *(
        ColumnSpec(f"{side}_{form}", f"{policy}'s {form} probability", f"Of {event}.", group=_SLATES)
        for side, policy in (("propensity", "Logging policy"), ("target", "Candidate"))
        for form, event in _FORMS.items()
    ),
    ColumnSpec("target_score", "Ranker's score", "The candidate's score of each item in a request.", group=_RANKERS),
    ColumnSpec(
        "logger_score",
        "Logging policy's score",
        "The score by which the logging policy sorted the items, or drew them by softmax.",
        group=_RANKERS,
    ),
    ColumnSpec(
        "query",
        "Query",
        "What was searched for, or whatever else fixes an item's relevance.",
        ("search_query", "query_text", "search_term", "qid"),
        group=_RANKERS,
    ),
    ColumnSpec(
        "randomized",
        "Randomized",
        "Whether the request's order was drawn at random.",
        ("is_randomized", "randomised", "shuffled", "is_shuffled", "is_random"),
        group=_RANKERS,
    ),
    ColumnSpec(
        "shown", "Shown", "Whether the item was shown, where each request shows one.", ("is_shown",), group=_RANKERS
    ),
    ColumnSpec("episode", "Session", "The same on all steps of one session.", SESSION_NAMES, group=_SESSIONS),
    ColumnSpec("step", "Step", "The order of a session's steps.", STEP_NAMES, group=_SESSIONS),
)

# The roles that group rows into episodes, and that order the rows within one.
EPISODE_ROLES: dict[FeedbackKind, tuple[str, str]] = {
    "slate": ("slate_id", "position"),
    "sequential": ("episode", "step"),
}


def has_repeated_ids(log: Log, role: str) -> bool:
    """Whether `log` has a column for the id `role`, and rows that share a value of it.

    A long log often has an id per row, which would take gigabytes to count, so its sample may decide.
    """
    if role not in log.roles:
        return False
    has_repeats = log.profile[log.roles[role]].repeat_count > 0
    if log.is_long or (not has_repeats and (log.profile.is_whole or role == "impression_id")):
        return has_repeats
    ids = log.read_labels(log.roles[role], advice=f"To do without it, {log.format_unset_advice(role)}.")
    return ids.count < log.row_count


def infer_feedback_kind(log: Log) -> FeedbackKind:
    """The kind of episodes in `log`. A position or an id alone makes no slates, nor do ids that never repeat."""
    roles = EPISODE_ROLES.items()
    return next(
        (kind for kind, (group, order) in roles if order in log.roles and has_repeated_ids(log, group)), "one_step"
    )


def find_cluster_column(log: Log, used_roles: Collection[str] = ()) -> str | None:
    """The column within which rows are dependent: the user, or else a repeated id that is not in `used_roles`."""
    if "unit" in log.roles:
        return log.roles["unit"]
    roles = ("episode", "slate_id") if used_roles else ("episode", "slate_id", "impression_id")
    return next((log.roles[role] for role in roles if role not in used_roles and has_repeated_ids(log, role)), None)


def check_independent_rows(log: Log, questions: QuestionList) -> None:
    """Check that each row of `log` is a decision of its own, and add to `questions` if it has steps of sessions."""
    roles = log.roles
    if "episode" in log.declined_roles:
        return
    if "episode" not in roles and has_repeated_ids(log, "step") and log.profile[roles["step"]].distinct_count > 1:
        keys = [
            key
            for column in log.list_spare_columns()
            if (key := log.profile[column]).is_identifier and key.repeat_count
        ]
        questions.add_question(
            f"Column {quote_value(roles['step'])} seems to count the steps of sessions, but no column was found for "
            "the session's id, the role 'episode'.",
            *(create_session_answer(key.name, roles["step"]) for key in keys[:3]),
            INDEPENDENT_ROWS,
        )
    elif has_repeated_ids(log, "episode"):
        log.diagnostics.append(create_warning("decisions.sessions_ignored", column=roles["episode"]))
