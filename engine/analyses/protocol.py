"""The contract between an analysis of a user's log and the command, page and Python call that offer it."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, cast

from slatelab.engine.core.result import Result
from slatelab.engine.data import ColumnSpec, Log, Source, open_log
from slatelab.engine.data.names import normalize_header
from slatelab.engine.data.roles import RoleProposal
from slatelab.engine.datasets import SampleLog
from slatelab.engine.runtime.executor import ExecutionContext
from slatelab.scenarios.base import LogSettings
from slatelab.scenarios.errors import InputError, format_unknown_name
from slatelab.scenarios.registry import ANALYSES


@dataclass(frozen=True)
class Analysis[AnalysisSettings: LogSettings]:
    """An analysis of a log.

    Attributes:
        settings: Its settings model.
        roles: The columns that it reads.
        analyze_log: (log, settings, context, **attachments) → a Result, which holds no sentence.
        samples: Generators of sample logs, by name. A sample's first rows are its template.
        seconds_per_row: The cost of the work that it distributes, which decides whether Ray is worth starting.
        infer_roles: (log, settings) → proposals by role, if it knows more than each role's `fits`.
    """

    settings: type[AnalysisSettings]
    roles: tuple[ColumnSpec, ...]
    analyze_log: Callable[..., Result]
    samples: dict[str, Callable[[], SampleLog]]
    seconds_per_row: float = 0
    infer_roles: Callable[[Log, AnalysisSettings], dict[str, RoleProposal]] | None = None

    def propose_roles(self, log: Log, settings: AnalysisSettings) -> dict[str, RoleProposal]:
        """By role name, the columns of `log` that `run` would use or ask about under `settings`.

        Under "target", if the analysis has that setting, are all the columns that look like a candidate.
        """
        return self.infer_roles(log, settings) if self.infer_roles else log.propose_roles(self.roles, settings)

    def run(self, log: Log, settings: AnalysisSettings, context: ExecutionContext, **attachments: Any) -> Result:
        """Analyze the open `log`, and add its description and the reader's diagnostics to the Result."""
        result = self.analyze_log(log, settings, context, **attachments)
        diagnostics = [*log.diagnostics, *result.diagnostics]
        return replace(result, log=log.describe_source(), diagnostics=diagnostics)

    def generate_sample(self, name: str = "") -> SampleLog:
        """The sample called `name`, whatever its case or spacing. By default the first."""
        for sample_name, generate in self.samples.items():
            if not name or normalize_header(name) == normalize_header(sample_name):
                return generate()
        raise InputError(format_unknown_name("sample", name, self.samples))


def get_analysis(name: str) -> Analysis[Any]:
    """The analysis that is registered as `name`. An unknown name raises InputError."""
    if name not in ANALYSES:
        raise InputError(format_unknown_name("analysis", name, ANALYSES))
    return cast(Analysis[Any], ANALYSES[name].load_part("implementation"))


def run_analysis(name: str, source: Source, settings: LogSettings, context: ExecutionContext) -> Result:
    """Open the log at `source`, and run the analysis called `name` on it."""
    with open_log(source) as log:
        return get_analysis(name).run(log, settings, context)
