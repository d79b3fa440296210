"""Registration and redaction of secrets."""

import msgspec
import pytest

from frontdesk.core import secrets
from frontdesk.core.errors import UsageError
from frontdesk.core.secrets import encode_redacted, register_secret, strip_url_credentials
from frontdesk.utils.redaction import redact


def test_secret_is_fully_redacted_when_it_contains_another():
    values = [register_secret("nested-secret" + "-and-more" * length) for length in range(10)]
    assert {redact(value) for value in values} == {"[secret]"}


@pytest.mark.parametrize("secret", ["-----BEGIN KEY-----\nmade-up\n-----END KEY-----", 'pass"wörd\\of-a-test'])
def test_secret_is_redacted_when_json_escapes_it(secret):
    assert msgspec.json.decode(encode_redacted({"text": f"is {register_secret(secret)}"})) == {"text": "is [secret]"}


def test_redaction_preserves_structure_when_password_is_weak():
    for password in ("frontdesk", "31415926", "a_field_name"):
        register_secret(password)
    body = {"branch": "frontdesk/1", "a_field_name": 3141592653, "text": "pin 31415926"}
    assert msgspec.json.decode(encode_redacted(body)) == body | {"text": "pin [secret]"}


@pytest.mark.parametrize("userinfo", ["token@", "alice:word@", "alice:pass@word@"])
def test_url_loses_all_userinfo(userinfo):
    assert strip_url_credentials(f"at https://{userinfo}git.example/@a/b") == "at https://git.example/@a/b"


@pytest.mark.parametrize("pasted", ["xoxb-1-pasted-value", "ghp_pastedValue1", "0123abcd" * 4, "PASTED234567" * 2])
def test_missing_variable_error_omits_the_name_when_it_may_be_a_pasted_secret(pasted):
    with pytest.raises(UsageError, match="not the secret itself") as raised:
        secrets.secret(pasted)
    assert pasted[3:8] not in str(raised.value)


@pytest.mark.parametrize("name", ["UNSET", "UNSET_S3_TOKEN"])
def test_missing_variable_error_names_a_conventional_variable(name):
    with pytest.raises(UsageError, match=f"variable {name} is not set"):
        secrets.secret(name)
