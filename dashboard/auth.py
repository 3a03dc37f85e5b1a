"""Authentication for a shared server. It wraps every route, so pages, uploads and downloads all require access.

A visitor signs in with the access token or, where it is configured, with OIDC, and then lands on the requested link.
"""

import hashlib
import hmac
import os
import secrets
import tomllib
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from urllib.parse import parse_qs, quote, unquote

from starlette.datastructures import MutableHeaders
from starlette.requests import HTTPConnection, Request
from starlette.responses import HTMLResponse, RedirectResponse, Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send
from starlette.websockets import WebSocketClose

from slatelab.dashboard import streamlit_compat
from slatelab.scenarios.errors import InputError

VISITOR_COOKIE = "slatelab_visitor"  # Tells apart the browsers that share the token, as authors of saved analyses.
_SECRETS_FILE = Path(".streamlit", "secrets.toml")
_MIN_TOKEN_LENGTH = 16
_MAX_FORM_BYTES = 4096
_ACCESS_COOKIE_SECONDS = 30 * 24 * 3600
_VISITOR_COOKIE_SECONDS = 400 * 24 * 3600  # The longest that browsers allow.
_RETURN_COOKIE_SECONDS = 600
_RETURN_COOKIE = "slatelab_return"
_OIDC_ROUTES = ("/auth/login", "/auth/logout", "/oauth2callback")
_NO_STORE = {"Cache-Control": "no-store"}


@dataclass(frozen=True)
class OidcConfig:
    path: Path
    provider: str
    allowed_users: frozenset[str]  # Lowercase e-mail addresses and domains.

    def allows_user(self, claims: Mapping[str, Any]) -> bool:
        """Whether the `email` claim, or its exact domain, is listed and is not marked as unverified."""
        email = str(claims.get("email") or "")
        if not email.isascii() or "@" not in email or str(claims.get("email_verified")).lower() == "false":
            return False
        return not self.allowed_users.isdisjoint({email.lower(), email.lower().rpartition("@")[2]})


def load_oidc_config(directory: Path) -> OidcConfig | None:
    """Read `.streamlit/secrets.toml` in `directory`. Returns None if it does not configure a login for Slatelab.

    In the home directory that file is Streamlit's global one, which counts only if it has a `[slatelab]` table.
    """
    path = directory / _SECRETS_FILE
    try:
        document = tomllib.loads(path.read_text("utf-8-sig"))
    except FileNotFoundError:
        return None
    except (OSError, ValueError) as error:
        raise InputError(f"Cannot read {path}: {error}.") from None
    if "slatelab" not in document and ("auth" not in document or directory.resolve() == Path.home().resolve()):
        return None
    return OidcConfig(path, _find_provider(document.get("auth"), path), _parse_users(document.get("slatelab"), path))


def _find_provider(auth: Any, path: Path) -> str:
    if isinstance(auth, dict) and auth.get("redirect_uri") and auth.get("cookie_secret"):
        for name, table in {"default": auth, **auth}.items():
            if isinstance(table, dict) and "client_id" in table:
                return str(name)
    raise InputError(f"The [auth] table in {path} needs 'redirect_uri', 'cookie_secret' and 'client_id'.")


def _parse_users(table: Any, path: Path) -> frozenset[str]:
    entries = table.get("allowed_users") if isinstance(table, dict) else None
    if not isinstance(entries, list) or not entries or not all(isinstance(entry, str) for entry in entries):
        raise InputError(
            f"OIDC login needs a list of the e-mail addresses or domains that may sign in. Add a [slatelab] table to "
            f'{path}, with a line such as: allowed_users = ["example.com", "analyst@example.org"]'
        )
    return frozenset(entry.strip().lower().removeprefix("@") for entry in entries)


def create_token() -> str:
    """A random access token, unless SLATELAB_TOKEN holds one that persists across restarts."""
    token = os.environ.get("SLATELAB_TOKEN") or secrets.token_urlsafe(24)
    if len(token) < _MIN_TOKEN_LENGTH:
        raise InputError(f"SLATELAB_TOKEN must have at least {_MIN_TOKEN_LENGTH} characters.")
    return token


class AuthMiddleware:
    """Admits the users that `oidc` allows or, if that is None, those who know `token`. `prefix` is the base path."""

    def __init__(self, app: ASGIApp, token: str, oidc: OidcConfig | None, prefix: str) -> None:
        self._app, self._token, self._oidc, self._prefix = app, token, oidc, prefix
        # The cookie proves that the token was known, without holding it. Browsers share cookies between ports, so its
        # name differs by token too.
        digest = hmac.new(token.encode(), b"slatelab access", hashlib.sha512).hexdigest()
        self._cookie_name, self._cookie_value = f"slatelab_{digest[:8]}", digest[64:]

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "lifespan" or self._is_public(scope["path"]):
            handler = self._app
        elif scope["type"] == "websocket":
            handler = self._app if self._is_authorized(HTTPConnection(scope)) else WebSocketClose(1008)
        elif self._is_authorized(request := Request(scope, receive)):
            handler = self._finish_sign_in(request) or self._app
            if self._oidc is None and _is_page_request(request):
                send = self._renew_visitor_cookie(request, send)
        else:
            handler = self._start_oidc_login(request, self._oidc) if self._oidc else await self._check_token(request)
        await handler(scope, receive, send)

    def _is_public(self, path: str) -> bool:
        route = path.removeprefix(self._prefix)
        return route == "/_stcore/health" or (route in _OIDC_ROUTES and self._oidc is not None)

    def _is_authorized(self, connection: HTTPConnection) -> bool:
        if self._oidc is None:
            return _compare_secrets(connection.cookies.get(self._cookie_name, ""), self._cookie_value)
        # Streamlit checks its own signed cookie only inside a page, which would leave the other routes open.
        return self._oidc.allows_user(streamlit_compat.read_user_claims(connection) or {})

    async def _check_token(self, request: Request) -> Response:
        length = request.headers.get("content-length", "")
        submitted = _is_form_post(request) and length.isdecimal() and int(length) <= _MAX_FORM_BYTES
        form = parse_qs((await request.body()).decode(errors="replace")) if submitted else {}
        if not _compare_secrets(form.get("token", [""])[0].strip(), self._token):
            page = Path(__file__).with_name("sign_in.html").read_text("utf-8")
            return HTMLResponse(page.replace(" hidden>", ">") if submitted else page, 401, _NO_STORE)
        response = RedirectResponse(_get_requested_link(request), 303)
        self._set_cookie(response, request, self._cookie_name, self._cookie_value, _ACCESS_COOKIE_SECONDS)
        return response

    def _start_oidc_login(self, request: Request, oidc: OidcConfig) -> Response:
        if streamlit_compat.read_user_claims(request) is not None:
            return HTMLResponse(
                "<!doctype html><title>No access to Slatelab</title><p>This account has no verified e-mail address on "
                "the list of allowed users. Ask whoever runs this server to add it, or "
                f'<a href="{quote(self._prefix)}/auth/logout">sign out</a> and use another account.',
                403,
                _NO_STORE,
            )
        if not _is_page_request(request):
            return Response("Sign in first.", 401)
        response = RedirectResponse(self._prefix + streamlit_compat.build_login_path(oidc.provider))
        link = quote(_get_requested_link(request), safe="")
        self._set_cookie(response, request, _RETURN_COOKIE, link, _RETURN_COOKIE_SECONDS)
        return response

    def _finish_sign_in(self, request: Request) -> Response | None:
        """The redirect to the requested link, if an authorized request is the last step of a sign-in."""
        if _is_form_post(request):  # The visitor signed in on another tab while this one showed the form.
            return RedirectResponse(_get_requested_link(request), 303)
        if _RETURN_COOKIE not in request.cookies or request.url.path.rstrip("/") != self._prefix:
            return None
        # An OIDC login ends on the home page.
        response = RedirectResponse(_to_local_path(unquote(request.cookies[_RETURN_COOKIE])), 303)
        self._set_cookie(response, request, _RETURN_COOKIE, "", 0)
        return response

    def _renew_visitor_cookie(self, request: Request, send: Send) -> Send:
        """`send`, which adds the browser's random id to the response. A browser without one gets a new one."""
        visitor_id, carrier = request.cookies.get(VISITOR_COOKIE) or secrets.token_urlsafe(24), Response()
        self._set_cookie(carrier, request, VISITOR_COOKIE, visitor_id, _VISITOR_COOKIE_SECONDS)

        async def send_with_cookie(message: Message) -> None:
            if message["type"] == "http.response.start":
                MutableHeaders(scope=message).append("set-cookie", carrier.headers["set-cookie"])
            await send(message)

        return send_with_cookie

    def _set_cookie(self, response: Response, request: Request, name: str, value: str, max_age: int) -> None:
        secure = request.headers.get("x-forwarded-proto", request.url.scheme) == "https"
        response.set_cookie(name, value, max_age, path=self._prefix or "/", secure=secure, httponly=True)


def _is_page_request(request: Request) -> bool:
    return "text/html" in request.headers.get("accept", "")


def _is_form_post(request: Request) -> bool:
    content_type = request.headers.get("content-type", "")
    return request.method == "POST" and content_type.startswith("application/x-www-form-urlencoded")


def _compare_secrets(submitted: str, expected: str) -> bool:
    return hmac.compare_digest(submitted.encode(), expected.encode())


def _get_requested_link(request: Request) -> str:
    return _to_local_path(request.url.path + (f"?{request.url.query}" if request.url.query else ""))


def _to_local_path(path: str) -> str:
    return "/" + path.lstrip("/\\")  # "//host" would redirect to another origin.
