"""How a setup reaches package registries: pip's settings for uv, and dropped connections."""

import io
import tomllib
import zipfile

import pytest
from aiohttp import web
from aiohttp.test_utils import TestServer

from frontdesk.core.errors import InfrastructureError
from frontdesk.sandbox.setup import retries
from frontdesk.sandbox.setup.uv_configuration import build_uv_configuration

WHEEL_NAME = "shop-1-py3-none-any.whl"


def build_wheel():
    with zipfile.ZipFile(buffer := io.BytesIO(), "w") as wheel:
        wheel.writestr("shop.py", "")
        wheel.writestr("shop-1.dist-info/METADATA", "Metadata-Version: 2.1\nName: shop\nVersion: 1\n")
        wheel.writestr("shop-1.dist-info/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n")
        wheel.writestr("shop-1.dist-info/RECORD", "")
    return buffer.getvalue()


@pytest.fixture
async def registry(monkeypatch):
    """A package index on loopback that drops the connections of its first `state["drop_count"]` requests."""
    monkeypatch.setattr(retries, "RETRY_DELAYS_SECONDS", (0, 0))
    state = {"drop_count": 0}

    async def handle_request(request):
        state["drop_count"] -= 1
        if state["drop_count"] >= 0:
            request.transport.abort()
        if request.path.endswith(".whl"):
            return web.Response(body=build_wheel())
        return web.Response(text=f'<a href="/{WHEEL_NAME}">{WHEEL_NAME}</a>', content_type="text/html")

    application = web.Application()
    application.router.add_get("/{path:.*}", handle_request)
    async with TestServer(application) as server:
        monkeypatch.setenv("PIP_INDEX_URL", str(server.make_url("/simple")))
        yield state


INSTALL = "mkdir once && uv venv -q && UV_HTTP_RETRIES=0 uv pip install -q shop"


@pytest.mark.parametrize("drop_count", [0, 2])
async def test_uv_installs_from_index_of_pip(bubblewrap_harness, registry, drop_count):
    registry["drop_count"] = drop_count
    setup = await bubblewrap_harness.ensure_setup(INSTALL)
    assert list(setup.directory.glob("tree/.venv/lib/*/site-packages/shop.py"))


@pytest.mark.parametrize(("command", "attempt_count"), [(INSTALL, 3), ("uv venv -q; curl -s $PIP_INDEX_URL", 1)])
async def test_setup_is_repeated_only_when_output_names_dropped_connection(
    bubblewrap_harness, registry, command, attempt_count
):
    registry["drop_count"] = 10
    with pytest.raises(InfrastructureError):
        await bubblewrap_harness.ensure_setup(command)
    assert registry["drop_count"] == 10 - attempt_count


def test_pip_settings_apply_only_to_uv_pip_when_project_is_locked(tmp_path):
    (file := tmp_path / "pip.conf").write_text("[global]\nindex_url = http://a.test\nfind-links = /not/mounted\n")
    text = build_uv_configuration({"PIP_TRUSTED_HOST": "a.test"}, [file], [], has_uv_lock=True)
    assert tomllib.loads(text) == {"allow-insecure-host": ["a.test"], "pip": {"index-url": "http://a.test"}}


async def test_node_keeps_tunnel_when_handshake_data_is_unread(bubblewrap_harness):
    script = """
const {once} = require('events'), net = require('net');
const server = net.createServer().listen(0, '127.0.0.1', async () => {
  const tunnel = net.connect(server.address().port, '127.0.0.1');
  const [[peer]] = await Promise.all([once(server, 'connection'), once(tunnel, 'connect')]);
  const socket = require('tls').connect({socket: tunnel});
  peer.write(Buffer.from([22]));  // The first byte of a TLS handshake record.
  require('https').get({host: '127.0.0.1', createConnection: () => socket}).on('socket', () => process.exit(0));
});
"""
    await bubblewrap_harness.ensure_setup("node tunnel.js", {"tunnel.js": script})
