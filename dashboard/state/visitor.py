"""Who is using this browser tab."""

import hashlib

import streamlit as st

from slatelab.dashboard.auth import VISITOR_COOKIE
from slatelab.dashboard.state import server
from slatelab.dashboard.state.saved_store import OPERATOR, Visitor


def get_visitor() -> Visitor:
    """On a shared server: the OIDC account or, behind the common token, the browser. Otherwise the operator.

    The id is a digest, so the database holds neither an e-mail address nor a cookie that would act as an author.
    """
    if not server.current.is_shared:
        return OPERATOR
    email, cookie = str(st.user.get("email") or ""), st.context.cookies.get(VISITOR_COOKIE, "")
    identity = f"account:{email.lower()}" if email else cookie and f"browser:{cookie}"
    return Visitor(identity and hashlib.sha256(identity.encode()).hexdigest())
