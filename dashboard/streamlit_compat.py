"""Every use of Streamlit's private API. `pyproject.toml` pins Streamlit's minor version because of this module."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from starlette.requests import HTTPConnection
from streamlit import auth_util, config, net_util, runtime
from streamlit.proto.ForwardMsg_pb2 import ForwardMsg
from streamlit.runtime.app_session import AppSession
from streamlit.runtime.scriptrunner import get_script_run_ctx
from streamlit.web.server.starlette import starlette_auth_routes


def isolate_configuration() -> None:
    """Read only the packaged `.streamlit` directory, and never look up this machine's addresses.

    The user's global configuration belongs to other apps, and may load remote fonts or disable XSRF protection.
    Streamlit asks outside hosts for this machine's addresses whenever a request comes from another origin.
    """
    config.get_config_files = lambda file_name: [str(Path(__file__).with_name(".streamlit") / file_name)]
    net_util.get_external_ip = net_util.get_internal_ip = lambda: None  # type: ignore[assignment]


def get_session_id() -> str:
    """The id of the session whose script is running on this thread."""
    context = get_script_run_ctx()
    assert context is not None
    return context.session_id


def is_history_navigation() -> bool:
    """Whether the browser's Back or Forward button caused the script run on this thread."""
    context = get_script_run_ctx()
    return context is not None and context.is_history_navigation


@contextmanager
def batch_messages() -> Iterator[None]:
    """Send all that the block draws at its end. A browser renders the whole page again for each burst of messages."""
    context = get_script_run_ctx()
    assert context is not None
    messages: list[ForwardMsg] = []
    send_message, context._enqueue = context._enqueue, messages.append
    try:
        yield
    finally:
        context._enqueue = send_message
        for message in messages:
            send_message(message)


def list_sessions() -> dict[str, AppSession]:
    """The sessions that are connected or can still reconnect, by id. Call this on the server's event loop."""
    return {info.session.id: info.session for info in runtime.get_instance()._session_mgr.list_sessions()}


def close_session(session: AppSession) -> None:
    """Free an expired session's files and state, which Streamlit keeps until other visitors displace them."""
    session.shutdown()
    session.session_state.clear()
    session.session_state._new_widget_state.widget_metadata.clear()  # Callbacks and their arguments.
    session._fragment_storage.clear()


def remove_uploaded_file(session_id: str, file_id: str) -> None:
    """Drop Streamlit's reference to a file, which it keeps even after the file's widget is gone."""
    manager: Any = runtime.get_instance().uploaded_file_mgr
    manager.remove_file(session_id, file_id)


def read_user_claims(connection: HTTPConnection) -> dict[str, Any] | None:
    """The OIDC claims in the connection's signed cookie, or None if the visitor has not signed in."""
    cookie = starlette_auth_routes._get_cookie_value_from_request(connection, "_streamlit_user")  # type: ignore[arg-type]
    claims: dict[str, Any] = json.loads(cookie) if cookie else {}
    return claims if claims.get("is_logged_in") else None


def build_login_path(provider: str) -> str:
    """The route, below the server's prefix, that starts an OIDC login with `provider`."""
    return f"/auth/login?provider={auth_util.encode_provider_token(provider)}"
