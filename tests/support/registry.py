"""A package registry on loopback, with npm's API and Python's simple index."""

import hashlib
import io
import json
import tarfile
import threading
import zipfile
from base64 import b64encode
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


class PackageRegistry(ThreadingHTTPServer):
    """Serves the published packages, each of which exports its `version`. `requested_paths` logs the requests."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _RequestHandler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.responses, self.requested_paths, self._npm_versions = {}, [], {}

    @property
    def environment(self):
        return {"npm_config_registry": f"{self.url}/npm/", "UV_DEFAULT_INDEX": f"{self.url}/simple"}

    def publish_npm_package(self, name, version, **fields):
        manifest, buffer = {"name": name, "version": version, **fields}, io.BytesIO()
        with tarfile.open(fileobj=buffer, mode="w:gz") as archive:
            for path, text in {
                "package.json": json.dumps(manifest),
                "index.js": f"exports.version='{version}'",
            }.items():
                member = tarfile.TarInfo(f"package/{path}")
                member.size = len(text)
                archive.addfile(member, io.BytesIO(text.encode()))
        path = f"/npm/{name}/-/{name}-{version}.tgz"
        self.responses[path] = ("application/octet-stream", buffer.getvalue())
        integrity = f"sha512-{b64encode(hashlib.sha512(buffer.getvalue()).digest()).decode()}"
        versions = self._npm_versions.setdefault(name, {})
        versions[version] = manifest | {"dist": {"tarball": self.url + path, "integrity": integrity}}
        packument = {"name": name, "dist-tags": {"latest": version}, "versions": versions}
        self.responses[f"/npm/{name}"] = ("application/json", json.dumps(packument).encode())

    def publish_wheel(self, name, version):
        buffer, metadata_directory = io.BytesIO(), f"{name}-{version}.dist-info"
        with zipfile.ZipFile(buffer, "w") as archive:
            archive.writestr(f"{name}.py", f"version = '{version}'")
            archive.writestr(
                f"{metadata_directory}/METADATA", f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}"
            )
            archive.writestr(f"{metadata_directory}/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true")
            archive.writestr(f"{metadata_directory}/RECORD", "")
        file_name = f"{name}-{version}-py3-none-any.whl"
        self.responses[f"/files/{file_name}"] = ("application/octet-stream", buffer.getvalue())
        _, page = self.responses.get(f"/simple/{name}/", ("", b""))
        link = f'<a href="/files/{file_name}#sha256={hashlib.sha256(buffer.getvalue()).hexdigest()}">{file_name}</a>'
        self.responses[f"/simple/{name}/"] = ("text/html", page + link.encode())


class _RequestHandler(BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.requested_paths.append(self.path)
        content_type, body = self.server.responses.get(self.path, ("text/plain", b""))
        self.send_response(200 if body else 404)
        self.send_header("Content-Type", content_type)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(body)

    def do_HEAD(self):
        self.do_GET()

    def log_message(self, *_):
        """Print nothing."""


@contextmanager
def serve_registry():
    with PackageRegistry() as registry:
        threading.Thread(target=registry.serve_forever, args=(0.02,), daemon=True).start()
        try:
            yield registry
        finally:
            registry.shutdown()
