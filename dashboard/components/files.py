"""Uploads that are freed once a page stops drawing them, and downloads that the server starts."""

import base64
import json
import secrets
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import streamlit as st
from streamlit.typing import UploadedFile

from slatelab.dashboard import streamlit_compat

_RECEIVED, _DRAWN = "received_file_ids", "drawn_file_ids"
# The element runs its script each time it is mounted, so `id` limits it to one download.
_SCRIPT = """<script>(file => {
    if ((window.slatelabDownloads ??= new Set()).has(file.id)) return;
    window.slatelabDownloads.add(file.id);
    const bytes = Uint8Array.from(atob(file.content), character => character.charCodeAt(0));
    const href = URL.createObjectURL(new Blob([bytes], {type: "application/octet-stream"}));
    Object.assign(document.createElement("a"), {href, download: file.name}).click();
    setTimeout(() => URL.revokeObjectURL(href), 60000);
})(%s)</script>"""


def draw_file_uploader(label: str, extensions: list[str] | None = None, **options: Any) -> UploadedFile | None:
    """`st.file_uploader` for one file. A caller that needs the content after the widget is gone must keep it."""
    file: UploadedFile | None = st.file_uploader(label, extensions, **options)
    if file is not None:
        st.session_state[_RECEIVED].add(file.file_id)
        st.session_state[_DRAWN].add(file.file_id)
    return file


@contextmanager
def release_hidden_uploads() -> Iterator[None]:
    """Wrap a page: when it completes, free each received file whose uploader it did not draw."""
    received: set[str] = st.session_state.setdefault(_RECEIVED, set())
    st.session_state[_DRAWN] = set()
    yield
    for file_id in received - st.session_state[_DRAWN]:
        streamlit_compat.remove_uploaded_file(streamlit_compat.get_session_id(), file_id)
        received.remove(file_id)


def start_download(file_name: str, content: str) -> None:
    """Make the browser save `content` as `file_name`.

    `st.download_button` fetches its file before an edit that the same click commits has reached the server. The rerun
    of a plain button carries that edit, so a file that depends on a text field is generated there and sent here.
    """
    file = {"id": secrets.token_hex(8), "name": file_name, "content": base64.b64encode(content.encode()).decode()}
    with st.container(key="download-script"):
        st.html(_SCRIPT % json.dumps(file).replace("<", r"\u003c"), unsafe_allow_javascript=True)
