import pytest

from slatelab.dashboard.auth import load_oidc_config
from slatelab.scenarios import InputError

AUTH = '[auth]\nredirect_uri = "u"\ncookie_secret = "s"\nclient_id = "c"\n'
USERS = '[slatelab]\nallowed_users = ["Example.com", "analyst@example.org", "@example.net"]\n'


def load_secrets(directory, text):
    (directory / ".streamlit").mkdir(exist_ok=True)
    (directory / ".streamlit" / "secrets.toml").write_text(text)
    return load_oidc_config(directory)


@pytest.mark.parametrize(
    ("claims", "expected"),
    [
        ({"email": "a@example.com", "email_verified": True}, True),
        ({"email": "A@EXAMPLE.NET"}, True),
        ({"email": "analyst@example.org"}, True),
        ({"email": "other@example.org"}, False),
        ({"email": "a@notexample.com"}, False),
        ({"email": "a@team.example.com"}, False),
        ({"email": "example.com"}, False),
        ({"email": "a@example.com", "email_verified": False}, False),
        ({"email": "a@example.com", "email_verified": "false"}, False),
        ({}, False),
    ],
)
def test_only_listed_addresses_and_domains_are_allowed(tmp_path, claims, expected):
    assert load_secrets(tmp_path, AUTH + USERS).allows_user(claims) is expected


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (AUTH, "allowed_users"),
        (AUTH + "[slatelab]\nallowed_users = []", "allowed_users"),
        (AUTH + '[slatelab]\nallowed_users = "example.com"', "allowed_users"),
        (USERS, "redirect_uri"),
        ("[auth", "Cannot read"),
    ],
)
def test_incomplete_configuration_is_rejected(tmp_path, text, message):
    with pytest.raises(InputError, match=message):
        load_secrets(tmp_path, text)


def test_global_secrets_count_only_with_a_slatelab_table(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    assert load_secrets(tmp_path, AUTH) is None
    assert load_secrets(tmp_path, AUTH + USERS).provider == "default"


def test_named_provider_is_found(tmp_path):
    assert load_secrets(tmp_path, AUTH.replace("client_id", "[auth.okta]\nclient_id") + USERS).provider == "okta"
