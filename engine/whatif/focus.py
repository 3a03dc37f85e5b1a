"""What a what-if leads with: the money or value that the subject in use brings."""

from slatelab.engine.core.result import Result
from slatelab.engine.whatif.ranking import rank_subjects, select_winner


def get_value_metric(result: Result) -> str:
    """The metric of `result` that measures money or value. Subjects may be ranked by another, its primary one."""
    metric = result.metadata.value_metric
    return metric if (result.summary["metric"] == metric).any() else result.primary_metric


def list_subjects_in_use(result: Result) -> list[str]:
    """The eligible subjects of `result`, from the one that a team would use: the preferred one, else the winner."""
    ranked = rank_subjects(result)
    first = [subject for subject in (result.metadata.preferred_subject, select_winner(result)) if subject in ranked]
    return list(dict.fromkeys([*first, *ranked]))
