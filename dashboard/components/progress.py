"""Run a page's jobs, and show progress and partial results for those that take a while."""

from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from itertools import count

import streamlit as st

from slatelab.dashboard import streamlit_compat
from slatelab.dashboard.components.markdown import escape_markdown, format_message
from slatelab.dashboard.state import server
from slatelab.dashboard.state.requests import JobRequest
from slatelab.engine.core.jobs import Job
from slatelab.engine.core.result import Result
from slatelab.engine.core.runner import SHORT_JOB_BATCH_COUNT
from slatelab.engine.runtime.executor import CancelledError, ClusterError
from slatelab.engine.text import format_duration
from slatelab.scenarios.errors import InputError

CONFIRMATION_THRESHOLD_SECONDS = 30
_PROGRESS_DELAY_SECONDS = 0.8  # Until then the previous result stays, and a progress bar would only flicker.
_POLL_SECONDS = 0.5
_REFINEMENT_POLL_SECONDS = 0.4
_DRAFT_SECONDS = 0.02  # What a first answer may take: a fraction of the time that a browser needs to redraw a page.
SKELETON_HEIGHT_PIXELS = 320


@dataclass
class _SessionJobs:
    session_id: str
    watched_slots: set[str] = field(default_factory=set)
    drawn_slots: set[str] = field(default_factory=set)  # In this run of the page.
    confirmed_keys: dict[str, Hashable] = field(
        default_factory=dict
    )  # The long request that the user confirmed, by slot.
    stopped_keys: dict[str, Hashable] = field(default_factory=dict)
    refined_keys: dict[str, Hashable] = field(default_factory=dict)  # The request whose refinement has ended, by slot.
    previous_results: dict[str, Result] = field(default_factory=dict)


def wait_for_result(
    slot: str,
    request: JobRequest,
    draw_preview: Callable[[Result], None],
    draw_input_error: Callable[[InputError], None] | None = None,
) -> Result | None:
    """The Result of `request` if it is ready. Otherwise draw its progress or error, and rerun the page when it ends.

    Args:
        slot: Identifies where on the page the result goes. A new request for a slot cancels the previous one.
        draw_preview: Draws a partial Result, or the slot's previous one.
        draw_input_error: Draws an InputError of the job. By default its message is shown.
    """
    session = _get_session_jobs()
    if not _confirm_start(slot, request, session):
        return None
    job = _watch_job(slot, request, session)
    if not job.finished.wait(_PROGRESS_DELAY_SECONDS) or isinstance(job.error, CancelledError):
        st.fragment(_draw_progress, run_every=_POLL_SECONDS)(slot, request, draw_preview)
    elif job.result is not None:
        session.previous_results[slot] = job.result
        return job.result
    elif isinstance(job.error, InputError) and draw_input_error:
        draw_input_error(job.error)
    elif isinstance(job.error, InputError | ClusterError):
        st.error(format_message(str(job.error), request.model), icon=":material/error:")
        if isinstance(job.error, ClusterError):
            st.button(
                "Try again",
                key=f"again:{slot}",
                on_click=server.current.jobs.remove_viewer,
                args=[(session.session_id, slot)],
            )
    elif job.error:
        raise job.error
    return None


def request_draft(slot: str, request: JobRequest) -> JobRequest | None:
    """The request for a first answer to show in `slot` before that of `request`, if the latter would be slow.

    A long run has none: it asks for confirmation, and then shows partial results.
    """
    session, jobs, core_count = _get_session_jobs(), server.current.jobs, server.current.core_count
    is_ready = session.refined_keys.get(slot) == request.key or jobs.get_cached_result(request.key) is not None
    if is_ready or request.estimated_seconds / core_count >= CONFIRMATION_THRESHOLD_SECONDS:
        return None
    # The refinement of earlier settings would compete with this first answer.
    jobs.remove_viewer((session.session_id, _get_refinement_slot(slot)), unless_key=request.key)
    return request.create_draft(_DRAFT_SECONDS * min(core_count, SHORT_JOB_BATCH_COUNT))


def draw_refinement(slot: str, request: JobRequest, description: str) -> None:
    """Mark the first answer in `slot` with its `description`, run `request`, and rerun the page when that ends.

    The job starts at the first poll, which leaves the cores to the browser until it has drawn the first answer.
    """
    session, refinement_slot = _get_session_jobs(), _get_refinement_slot(slot)
    session.drawn_slots.add(refinement_slot)
    poll_counter = count()

    @st.fragment(run_every=_REFINEMENT_POLL_SECONDS)
    def draw_status() -> None:
        job = _watch_job(refinement_slot, request, session) if next(poll_counter) else None
        if job and job.finished.wait(_REFINEMENT_POLL_SECONDS / 2):
            session.refined_keys[slot] = request.key
            st.rerun()
        st.progress(min(job.progress.done, 1.0) if job else 0.0, escape_markdown(description))

    draw_status()


def _get_refinement_slot(slot: str) -> str:
    return f"{slot}:refinement"


@contextmanager
def cancel_hidden_jobs() -> Iterator[None]:
    """Wrap a page: when it completes, stop watching the jobs of the slots that it did not draw."""
    session = _get_session_jobs()
    session.drawn_slots = set()
    yield
    for slot in session.watched_slots - session.drawn_slots:
        server.current.jobs.remove_viewer((session.session_id, slot))
        session.previous_results.pop(slot, None)
    session.watched_slots = set(session.drawn_slots)


def _get_session_jobs() -> _SessionJobs:
    session: _SessionJobs = st.session_state.setdefault("session_jobs", _SessionJobs(streamlit_compat.get_session_id()))
    return session


def _watch_job(slot: str, request: JobRequest, session: _SessionJobs) -> Job:
    session.watched_slots.add(slot)
    session.drawn_slots.add(slot)
    viewer = session.session_id, slot
    return server.current.jobs.watch_job(
        viewer, request.key, request.compute_result, session.session_id, request.is_short
    )


def _confirm_start(slot: str, request: JobRequest, session: _SessionJobs) -> bool:
    seconds, is_cached = (
        request.estimated_seconds / server.current.core_count,
        server.current.jobs.get_cached_result(request.key) is not None,
    )
    if session.stopped_keys.get(slot) == request.key:
        st.info("You stopped this run.", icon=":material/stop_circle:")
    elif seconds < CONFIRMATION_THRESHOLD_SECONDS or session.confirmed_keys.get(slot) == request.key or is_cached:
        return True
    else:
        st.info(f"This is a long run: it will take about {format_duration(seconds)} here.", icon=":material/schedule:")

    def confirm_run() -> None:
        session.confirmed_keys[slot] = request.key
        session.stopped_keys.pop(slot, None)

    st.button("Run it", type="primary", key=f"agree:{slot}", on_click=confirm_run)
    return False


def _draw_progress(slot: str, request: JobRequest, draw_preview: Callable[[Result], None]) -> None:
    session = _get_session_jobs()
    job = _watch_job(slot, request, session)
    if job.finished.is_set():
        st.rerun()
    progress, pool = job.progress, job.pool
    is_waiting = pool is not None and pool.status.state != "running"
    with st.container(horizontal=True, vertical_alignment="bottom"):
        st.progress(
            min(progress.done, 1.0),
            escape_markdown(server.current.describe_runtime() if is_waiting else progress.message),
        )
        if st.button("Stop", key=f"stop:{slot}", icon=":material/stop:"):
            session.stopped_keys[slot] = request.key
            st.rerun()
    if progress.partial:
        st.caption("Partial results, from the runs so far.")
        draw_preview(progress.partial())
    elif slot in session.previous_results:
        st.caption("The answer below is for your earlier settings.")
        with st.container(key=f"earlier-{slot}"):
            draw_preview(session.previous_results[slot])
    else:
        st.caption("The first run after installing also compiles the simulator, which takes a few more seconds.")
        st.skeleton(height=SKELETON_HEIGHT_PIXELS)
