import pytest
import streamlit
from streamlit.delta_generator import DeltaGenerator
from streamlit.testing.v1 import AppTest

from slatelab.dashboard import streamlit_compat
from slatelab.dashboard.components import progress
from slatelab.dashboard.state import log_store, server
from slatelab.engine.core.jobs import JobManager


@pytest.fixture
def data_directory(tmp_path, monkeypatch):
    """An empty directory in place of the user's, for stored logs and saved analyses."""
    monkeypatch.setattr(log_store, "get_store_directory", lambda: tmp_path / "slatelab" / "logs")
    return tmp_path / "slatelab"


def draw_page(page):
    import runpy

    import streamlit as st

    from slatelab.dashboard.components.files import release_hidden_uploads
    from slatelab.dashboard.state import server

    st.session_state[server.IS_NEW_PAGE] = "page" not in st.session_state
    st.session_state["page"] = page
    with release_hidden_uploads():
        runpy.run_path(str(server.get_page_script(page)))


@pytest.fixture
def open_app(data_directory, monkeypatch):
    """Run a page with a query string, without a browser. Links to pages need the whole app, so they are text."""
    monkeypatch.setattr(server, "current", server.ServerState(JobManager(None)), raising=False)
    monkeypatch.setattr(progress, "_PROGRESS_DELAY_SECONDS", 60)  # AppTest does not poll.
    monkeypatch.setattr(streamlit_compat, "remove_uploaded_file", lambda session_id, file_id: None)
    monkeypatch.setattr(DeltaGenerator, "page_link", lambda parent, page, label, **options: parent.text(label))
    monkeypatch.setattr("streamlit.page_link", lambda page, label, **options: streamlit.text(label))

    def run_page(page, **query):
        app = AppTest.from_function(draw_page, args=[page], default_timeout=120)
        app.query_params.update(query)
        assert not app.run().exception
        return app

    return run_page
