"""The jobs that pages request. Equal requests have equal keys, and are computed once."""

import hashlib
import pickle
from collections.abc import Callable, Hashable
from dataclasses import dataclass
from functools import partial

from slatelab.dashboard.charts.view import Section
from slatelab.engine.core.result import Result
from slatelab.engine.core.runner import Attachments
from slatelab.engine.reporting.reporter import compute_and_describe
from slatelab.engine.runtime.executor import ExecutionContext
from slatelab.engine.whatif.sensitivity import estimate_sensitivity_seconds, run_sensitivity
from slatelab.engine.whatif.sweep import run_what_ifs
from slatelab.scenarios.base import Scenario
from slatelab.scenarios.settings import Settings


@dataclass(frozen=True)
class JobRequest:
    key: Hashable
    compute: Callable[[ExecutionContext], Result]
    estimated_seconds: float = 0  # On one core, roughly; 0 if it is not known.
    model: type[Settings] | None = None  # Of the settings that its errors name; by default those of any analysis.
    # Given CPU seconds: the request for a rougher answer that takes about so long, or None if this one is as quick.
    create_draft: Callable[[float], JobRequest | None] = lambda seconds: None

    def compute_result(self, context: ExecutionContext) -> Result:
        """Run `compute` in `context`, and add the text to its Result and to its partial results."""
        return compute_and_describe(self.compute, context)

    @property
    def is_short(self) -> bool:
        return 0 < self.estimated_seconds < 2


def create_simulation_request(scenario: Scenario, attachments: Attachments = {}) -> JobRequest:
    """A request to run `scenario`, with its sweep and baseline and with `attachments`."""

    def create_draft(seconds: float) -> JobRequest | None:
        draft = scenario.create_draft(seconds)
        return create_simulation_request(draft, attachments) if draft else None

    key = _build_cache_key("answer", scenario, attachments)
    compute = partial(run_what_ifs, scenario, attachments=attachments)
    return JobRequest(key, compute, scenario.total_seconds, type(scenario), create_draft)


def create_sensitivity_request(scenario: Scenario, attachments: Attachments = {}) -> JobRequest:
    """A request for the sensitivity analysis of `scenario` with `attachments`."""
    seconds = estimate_sensitivity_seconds(scenario)
    key = _build_cache_key("sensitivity", scenario, attachments)
    return JobRequest(key, lambda context: run_sensitivity(scenario, context, attachments), seconds, type(scenario))


def create_section_request(section: Section, settings: Settings) -> JobRequest:
    """A request for the computation of the tab `section` under `settings`."""
    compute = section.compute
    assert compute is not None
    seconds = section.relative_cost * settings.total_seconds if isinstance(settings, Scenario) else 0
    return JobRequest(
        _build_cache_key(section.title, settings, {}),
        lambda context: compute(settings, context),
        seconds,
        type(settings),
    )


def _build_cache_key(purpose: str, settings: Settings, attachments: Attachments) -> Hashable:
    attachments_digest = hashlib.sha256(pickle.dumps(dict(attachments))).digest()
    return purpose, type(settings).__name__, settings.model_dump_json(exclude={"title"}), attachments_digest
