"""A package index on loopback, with small made-up packages."""

import base64
import hashlib
import io
import tarfile
import threading
import zipfile
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

BACKEND = """
import pathlib, shutil

def build_wheel(folder, *_, **__):
    (wheel,) = pathlib.Path().glob("*.whl")
    return pathlib.Path(shutil.copy(wheel, folder)).name
"""


def metadata(name, version, requires):
    lines = ["Metadata-Version: 2.4", f"Name: {name}", f"Version: {version}"]
    return "\n".join(lines + [f"Requires-Dist: {line}" for line in requires]) + "\n"


def wheel(name, version="1.0", tag="py3-none-any", requires=(), files=None):
    """Its file name and content."""
    module = name.replace("-", "_")
    info, content = f"{module}-{version}.dist-info", io.BytesIO()
    files = (files or {f"{module}.py": f"VERSION = {version!r}"}) | {
        f"{info}/METADATA": metadata(name, version, requires),
        f"{info}/WHEEL": f"Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: {tag}\n",
    }
    record = "".join(f"{path},,\n" for path in [*files, f"{info}/RECORD"])
    with zipfile.ZipFile(content, "w") as archive:
        for path, text in (files | {f"{info}/RECORD": record}).items():
            archive.writestr(zipfile.ZipInfo(path), text)
    return f"{module}-{version}-{tag}.whl", content.getvalue()


def source(name, version="1.0", requires=(), builds="py3-none-any", stub_for=""):
    """An sdist that builds a wheel with this tag, or a stub like NVIDIA's for that index."""
    stem, content = f"{name.replace('-', '_')}-{version}", io.BytesIO()
    project = '[build-system]\nrequires = []\nbuild-backend = "backend"\nbackend-path = ["."]\n'
    files = dict([wheel(name, version, builds, requires), ("backend.py", BACKEND.encode())])
    if stub_for:
        project = '[build-system]\nrequires = ["wheel-stub"]\nbuild-backend = "wheel_stub.buildapi"'
        project, files = f'{project}\n[tool.wheel_stub]\nindex_url = "{stub_for}"\n', {}
    files["pyproject.toml"] = project.encode()
    files["PKG-INFO"] = metadata(name, version, requires).encode()
    with tarfile.open(fileobj=content, mode="w:gz") as archive:
        for path, data in files.items():
            entry = tarfile.TarInfo(f"{stem}/{path}")
            entry.size, entry.mtime = len(data), 1_700_000_000
            archive.addfile(entry, io.BytesIO(data))
    return f"{stem}.tar.gz", content.getvalue()


class Handler(SimpleHTTPRequestHandler):
    def do_GET(self):
        login = self.server.login
        expected = f"Basic {base64.b64encode(login.encode()).decode()}"
        if login and self.headers["Authorization"] != expected:
            self.send_error(401)
            return
        if self.headers["User-Agent"].startswith("python-requests"):
            self.server.downloads.append(self.path.rpartition("/")[2])
        super().do_GET()

    def end_headers(self):
        self.send_header("Cache-Control", "no-store")
        super().end_headers()

    def log_message(self, *_):
        pass


class Index(ThreadingHTTPServer):
    def __init__(self, folder):
        folder.mkdir()
        super().__init__(("127.0.0.1", 0), partial(Handler, directory=folder))
        self.folder, self.downloads, self.login = folder, [], ""
        self.url = f"http://127.0.0.1:{self.server_port}/"
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()

    def add(self, *files):
        for name, content in files:
            project = self.folder / name.split("-")[0].replace("_", "-")
            project.mkdir(exist_ok=True)
            (project / name).write_bytes(content)
            with (project / "index.html").open("a") as page:
                page.write(f'<a href="{name}#sha256={hashlib.sha256(content).hexdigest()}">x</a>')

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()
