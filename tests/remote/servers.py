"""A real S3 server and a web server, both on loopback."""

import functools
import os
import shutil
import socket
import subprocess
import threading
import uuid
from contextlib import ExitStack
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import httpx
import pytest

from tests.prefect_server import wait_for
from tests.requirements import need_module, unavailable
from tinykiln.base.tools import child_process

USER, SECRET = "tinykiln-test-user", "tinykiln-test-secret"
_TOOLS = Path(__file__).parents[2] / ".tools/bin"


class S3Server:
    def __init__(self, program, folder):
        self._program, self._folder, self._running = program, folder, ExitStack()
        with socket.create_server(("127.0.0.1", 0)) as probe:
            self.port = probe.getsockname()[1]
        self.url = f"http://127.0.0.1:{self.port}"

    def start(self):
        settings = {"MINIO_ROOT_USER": USER, "MINIO_ROOT_PASSWORD": SECRET, "HOME": self._folder}
        settings |= {"MINIO_BROWSER": "off", "MINIO_UPDATE": "off", "MINIO_CALLHOME_ENABLE": "off"}
        words = [self._program, "server", "--quiet", "--address", f"127.0.0.1:{self.port}", "data"]
        process = self._running.enter_context(
            child_process(words, cwd=self._folder, env=settings, stdout=subprocess.DEVNULL)
        )

        def is_ready():
            assert process.poll() is None
            try:
                return httpx.get(f"{self.url}/minio/health/cluster", trust_env=False).is_success
            except httpx.TransportError:
                return False

        wait_for(is_ready, "the S3 server")

    def kill(self):
        self._running.close()


@pytest.fixture(scope="session")
def s3_server(tmp_path_factory):
    need_module("s3fs")
    program = shutil.which("minio", path=f"{_TOOLS}{os.pathsep}{os.environ['PATH']}")
    if program is None:
        unavailable("minio is not installed; run `make s3-server`")
    server = S3Server(program, str(tmp_path_factory.mktemp("s3")))
    server.start()
    yield server
    server.kill()


class Bucket:
    def __init__(self, server):
        import s3fs

        self.name = uuid.uuid4().hex
        self.files = s3fs.S3FileSystem(
            key=USER, secret=SECRET, endpoint_url=server.url, use_listings_cache=False
        )
        self.files.mkdir(self.name)

    def url(self, key):
        return f"s3://{self.name}/{key}"

    def put(self, objects):
        self.files.pipe({f"{self.name}/{key}": content for key, content in objects.items()})

    def get(self, key):
        return self.files.cat_file(f"{self.name}/{key}")


@pytest.fixture
def bucket(s3_server, no_proxies, monkeypatch, tmp_path):
    """An empty one. This process and its children know no other endpoint or credentials."""
    for name in [name for name in os.environ if name.startswith(("AWS_", "FSSPEC_"))]:
        monkeypatch.delenv(name)
    for name, value in {
        "AWS_ENDPOINT_URL": s3_server.url,
        "AWS_ACCESS_KEY_ID": USER,
        "AWS_SECRET_ACCESS_KEY": SECRET,
        "AWS_DEFAULT_REGION": "us-east-1",
        "AWS_EC2_METADATA_DISABLED": "true",
        "AWS_CONFIG_FILE": tmp_path / "no-aws-config",
        "AWS_SHARED_CREDENTIALS_FILE": tmp_path / "no-aws-credentials",
    }.items():
        monkeypatch.setenv(name, str(value))
    return Bucket(s3_server)


@pytest.fixture
def no_proxies(monkeypatch):
    for name in [name for name in os.environ if name.lower().endswith("_proxy")]:
        monkeypatch.delenv(name)


class _Handler(SimpleHTTPRequestHandler):
    def send_head(self):
        site = self.server
        site.requests.append((self.command, self.path, self.headers["Authorization"]))
        if status := site.fault(self.command, self.path):
            return self.send_error(status)
        return super().send_head()

    def copyfile(self, source, target):
        target.write(source.read(self.server.cut_after))

    def log_message(self, *_):
        pass


class WebSite(ThreadingHTTPServer):
    """`fault` gives a status in place of an answer, and `cut_after` ends each body early."""

    cut_after = -1

    def __init__(self, folder):
        super().__init__(("127.0.0.1", 0), functools.partial(_Handler, directory=folder))
        self.folder, self.requests, self._clock = folder, [], 1_700_000_000
        self.host = f"127.0.0.1:{self.server_port}"
        self.fault = lambda method, path: None

    def url(self, name):
        return f"http://{self.host}/{name}"

    def put(self, files):
        """Each is dated a minute after the last, and all long ago."""
        for name, content in files.items():
            (self.folder / name).parent.mkdir(parents=True, exist_ok=True)
            (self.folder / name).write_bytes(content)
            self._clock += 60
            os.utime(self.folder / name, (self._clock, self._clock))

    def downloads(self):
        """The files that were asked for since the last call."""
        asked, self.requests = self.requests, []
        paths = (path.partition("?")[0] for method, path, _ in asked if method == "GET")
        return sorted(path for path in paths if "." in path)


@pytest.fixture
def web(tmp_path_factory, no_proxies):
    with WebSite(tmp_path_factory.mktemp("web")) as site:
        threading.Thread(target=site.serve_forever, args=[0.01], daemon=True).start()
        yield site
        site.shutdown()
