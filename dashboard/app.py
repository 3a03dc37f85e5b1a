"""The script that Streamlit runs: navigation, the selected page, and the runtime status below it."""

from pathlib import Path

import streamlit as st

from slatelab.dashboard.components.files import release_hidden_uploads
from slatelab.dashboard.components.markdown import escape_markdown
from slatelab.dashboard.components.progress import cancel_hidden_jobs
from slatelab.dashboard.state import server

# By menu, the title and icon of each page. Those of the unnamed menu are links of their own.
_MENUS = {
    "": {
        "home": ("Home", ":material/home:"),
        "your_data": ("Your data", ":material/upload_file:"),
        "saved": ("Saved analyses", ":material/bookmarks:"),
    },
    "Simulations": {
        "sessions": ("Sessions", ":material/timeline:"),
        "pacing": ("Pacing", ":material/speed:"),
        "marketplace": ("Marketplace", ":material/storefront:"),
        "ope": ("Off-policy evaluation", ":material/fact_check:"),
        "screening": ("Screening", ":material/filter_alt:"),
    },
}


def draw_app() -> None:
    """Draw the page that the URL selects."""
    # The browser would fetch a ":material/…:" page icon from Google.
    st.set_page_config("Slatelab", Path(__file__).with_name("icon.svg"), layout="wide")
    st.html(Path(__file__).with_name("style.css"))
    menus = {
        menu: [
            st.Page(server.get_page_script(name), title=title, icon=icon, url_path=name, default=name == "home")
            for name, (title, icon) in pages.items()
        ]
        for menu, pages in _MENUS.items()
    }
    page = st.navigation(menus, position="top")
    st.session_state[server.IS_NEW_PAGE] = st.session_state.get("page") != page.url_path
    st.session_state["page"] = page.url_path
    with cancel_hidden_jobs(), release_hidden_uploads():
        page.run()
    pool = server.current.jobs.pool
    is_running = pool is None or (pool.status.state == "running" and not pool.describe_wait())
    st.fragment(
        lambda: st.caption(escape_markdown(server.current.describe_runtime())), run_every=None if is_running else 2
    )()
