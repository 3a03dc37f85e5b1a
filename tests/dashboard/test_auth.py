"""A shared server: behind nginx under a path prefix with a token, and with an OIDC login. All on loopback."""

import json
import re
import subprocess
import time
from http.client import HTTPConnection
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from threading import Thread
from types import SimpleNamespace
from urllib.parse import parse_qsl, urlencode, urlsplit

import pytest
from joserfc import jwt
from joserfc.jwk import RSAKey
from platformdirs import user_cache_path
from playwright.sync_api import expect

from slatelab.dashboard.auth import VISITOR_COOKIE
from slatelab.dashboard.server import is_shared
from slatelab.engine import run
from slatelab.scenarios import load, to_link

SCENARIO = load("session", erosion=0.33)
UPGRADE = {
    "Upgrade": "websocket",
    "Connection": "Upgrade",
    "Sec-WebSocket-Version": "13",
    "Sec-WebSocket-Key": "AAAAAAAAAAAAAAAAAAAAAA==",
}


def get_status(url, method="GET", headers=None):
    parts = urlsplit(url)
    connection = HTTPConnection(parts.netloc, timeout=30)
    connection.request(method, parts.path, headers=headers or {})
    return connection.getresponse().status


def write_secrets(directory, url, provider_port, extra=""):
    (directory / ".streamlit").mkdir()
    (directory / ".streamlit" / "secrets.toml").write_text(
        f'[auth]\nredirect_uri = "{url}/oauth2callback"\ncookie_secret = "{"s" * 40}"\nclient_id = "lab"\n'
        f'client_secret = "test"\nserver_metadata_url = "http://127.0.0.1:{provider_port}/"\n{extra}'
    )


def assert_unauthorized(url, download):
    assert get_status(download) == 401
    assert get_status(f"{url}/_stcore/upload_file/session/file", "PUT") == 401
    assert get_status(f"{url}/_stcore/stream", headers=UPGRADE) == 403


def check_link_and_download(page, url):
    expect(page.locator("h4").first).to_have_text(run(SCENARIO, workers=0).headline)
    assert load(page.url) == SCENARIO
    page.get_by_role("button", name="Share").click()
    expect(page.get_by_test_id("stCode")).to_have_text(to_link(SCENARIO, url))
    with page.expect_download() as started:
        page.get_by_role("button", name="scenario.toml").click()
    assert "erosion = 0.33" in started.value.path().read_text()
    with page.expect_download() as started:  # Unlike the scenario file, this one has a URL on the server.
        page.get_by_role("button", name="summary.csv").click()
    return started.value.url


@pytest.mark.parametrize(
    ("host", "shared"),
    [("127.0.0.1", False), ("localhost", False), ("::1", False), ("0.0.0.0", True), ("::", True), ("lab", True)],
)
def test_any_host_beyond_loopback_requires_sign_in(host, shared):
    assert is_shared(host, None) == shared
    assert is_shared(host, "https://tools.example.com")


@pytest.fixture(scope="module")
def proxied(start_server, find_program, find_free_port, tmp_path_factory, wait_until):
    """The nginx block from the manual, in front of a dashboard."""
    nginx, directory, outer, inner = (
        find_program("nginx"),
        tmp_path_factory.mktemp("nginx"),
        find_free_port(),
        find_free_port(),
    )
    manual = (Path(__file__).parents[2] / "docs" / "sharing.md").read_text("utf-8")
    location = re.search(r"```nginx\n(.*?)```", manual, re.DOTALL)[1].replace("8501", str(inner))
    paths = " ".join(f"{kind}_temp_path {directory};" for kind in ("client_body", "proxy", "fastcgi", "uwsgi", "scgi"))
    (directory / "nginx.conf").write_text(
        f"daemon off; master_process off; pid {directory}/pid; events {{}}"
        f"http {{ access_log off; {paths} server {{ listen 127.0.0.1:{outer}; {location} }} }}"
    )
    url = f"http://127.0.0.1:{outer}/slatelab"
    write_secrets(home := tmp_path_factory.mktemp("home"), url, provider_port=1)  # For another Streamlit app.
    environment = {"HOME": str(home), "XDG_CACHE_HOME": str(user_cache_path())}
    with (
        start_server(
            "--public-url", url, "--workers", "0", port=inner, prefix="/slatelab", environment=environment
        ) as server,
        subprocess.Popen([nginx, "-c", directory / "nginx.conf", "-e", directory / "errors"]) as proxy,
    ):
        try:
            wait_until((directory / "pid").exists)
            yield SimpleNamespace(url=url, token=re.search(r"Access token: (\S+)", server.log.read_text())[1])
        finally:
            proxy.terminate()


@pytest.mark.browser
def test_a_visitor_needs_the_token_once_and_then_lands_on_their_link(proxied, open_page):
    page = open_page(to_link(SCENARIO, proxied.url), wait=False)
    page.get_by_label("Access token").fill("a guess")
    page.keyboard.press("Enter")
    expect(page.get_by_role("alert")).to_have_text("That is not the token.")
    page.get_by_label("Access token").fill(proxied.token)
    page.keyboard.press("Enter")
    download = check_link_and_download(page, proxied.url)
    assert proxied.token not in page.url + json.dumps(page.context.cookies())
    page.goto(proxied.url)
    expect(page.get_by_text("A what-if lab")).to_be_visible()
    assert [cookie["httpOnly"] for cookie in page.context.cookies() if cookie["name"] == VISITOR_COOKIE] == [True]
    assert_unauthorized(proxied.url, download)
    expect(open_page(to_link(SCENARIO, proxied.url), wait=False).get_by_label("Access token")).to_be_visible()


@pytest.mark.browser
def test_second_waiting_tab_signs_in_too(proxied, open_page):
    first_tab = open_page(proxied.url, wait=False, isolated=True)
    second_tab = first_tab.context.new_page()
    second_tab.goto(to_link(SCENARIO, proxied.url))
    for tab in (first_tab, second_tab):
        tab.get_by_label("Access token").fill(proxied.token)
        tab.keyboard.press("Enter")
        expect(tab.get_by_role("link", name="Your data").first).to_be_visible()
    second_tab.wait_for_url("**/sessions?**")
    assert load(second_tab.url) == SCENARIO


class OidcProvider(BaseHTTPRequestHandler):
    """An OIDC provider that signs everyone in as its server's `email`."""

    key = RSAKey.generate_key(auto_kid=True)

    def do_GET(self):
        issuer, (path, _, query) = f"http://127.0.0.1:{self.server.server_port}", self.path.partition("?")
        parameters = dict(parse_qsl(query))
        if path == "/authorize":
            self.send_response(302)
            answer = urlencode({"code": parameters["nonce"], "state": parameters["state"]})
            self.send_header("Location", f"{parameters['redirect_uri']}?{answer}")
            self.end_headers()
        elif path == "/keys":
            self.send_json({"keys": [self.key.as_dict(private=False)]})
        else:
            routes = {"authorization_endpoint": "/authorize", "token_endpoint": "/token", "jwks_uri": "/keys"}
            self.send_json({"issuer": issuer} | {name: issuer + route for name, route in routes.items()})

    def do_POST(self):
        nonce = dict(parse_qsl(self.rfile.read(int(self.headers["Content-Length"])).decode()))["code"]
        issuer, now = f"http://127.0.0.1:{self.server.server_port}", int(time.time())
        claims = {"iss": issuer, "sub": "1", "aud": "lab", "iat": now, "exp": now + 600, "nonce": nonce}
        signed = jwt.encode({"alg": "RS256", "kid": self.key.kid}, claims | {"email": self.server.email}, self.key)
        self.send_json({"access_token": "unused", "token_type": "Bearer", "id_token": signed})

    def send_json(self, document):
        self.send_response(200)
        self.end_headers()
        self.wfile.write(json.dumps(document).encode())


@pytest.mark.browser
def test_oidc_login_replaces_the_token(start_server, open_page, find_free_port, tmp_path):
    provider, port = ThreadingHTTPServer(("127.0.0.1", 0), OidcProvider), find_free_port()
    Thread(target=provider.serve_forever, daemon=True).start()
    url = f"http://127.0.0.1:{port}"
    write_secrets(tmp_path, url, provider.server_port, '[slatelab]\nallowed_users = ["example.com"]')
    with provider, start_server("--public-url", url, "--workers", "0", port=port, directory=tmp_path) as server:
        assert "Access token" not in server.log.read_text()
        provider.email = "analyst@example.com"
        download = check_link_and_download(open_page(to_link(SCENARIO, url), wait=False), url)
        assert_unauthorized(url, download)
        provider.email = "outsider@example.org"
        page = open_page(url, wait=False)
        expect(page.get_by_text("list of allowed users")).to_be_visible()
        assert page.request.get(download).status == 403
        provider.email = "analyst@example.com"
        page.get_by_role("link", name="sign out").click()
        expect(page.get_by_text("A what-if lab")).to_be_visible()
        provider.shutdown()


@pytest.mark.long
@pytest.mark.browser
def test_oidc_account_is_the_author_in_every_browser(start_server, open_page, find_free_port, tmp_path):
    provider, port = ThreadingHTTPServer(("127.0.0.1", 0), OidcProvider), find_free_port()
    Thread(target=provider.serve_forever, daemon=True).start()
    url = f"http://127.0.0.1:{port}"
    write_secrets(tmp_path, url, provider.server_port, '[slatelab]\nallowed_users = ["example.com"]')
    with provider, start_server("--public-url", url, "--workers", "0", port=port, directory=tmp_path):
        provider.email = "analyst@example.com"
        page = open_page(to_link(load("session", runs=200), url))
        page.get_by_test_id("stPopoverButton").filter(has_text="Save").click()
        page.get_by_role("button", name="Save the analysis").click()
        expect(page.get_by_text("Saved as")).to_be_visible()
        for email, expected_count in (("Analyst@example.com", 1), ("colleague@example.com", 0)):
            provider.email = email
            assert open_page(f"{url}/saved").get_by_role("tab", name="Only yours").count() == expected_count
        provider.shutdown()
