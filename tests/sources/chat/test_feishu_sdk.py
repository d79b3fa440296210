"""The partial import of Feishu's SDK."""

import subprocess
import sys

SCRIPT = """
import sys
from frontdesk.sources.feishu.sdk import load_sdk
sdk = load_sdk()
sdk.ws.Client("id", "secret", sdk.core.LogLevel.CRITICAL), sdk.core.utils.AESCipher("key")
print(any(name.startswith("lark_oapi.api") for name in sys.modules))
from lark_oapi import Client, EventDispatcherHandler
print(Client.__module__, EventDispatcherHandler.__module__)
"""


def test_sdk_imports_its_api_modules_only_when_other_code_needs_them():
    output = subprocess.run([sys.executable, "-c", SCRIPT], capture_output=True, text=True, check=True).stdout
    assert output.split() == ["False", "lark_oapi.client", "lark_oapi.event.dispatcher_handler"]
