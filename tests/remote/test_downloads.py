"""Listing and downloading, from real servers."""

import base64
import socket
import traceback

import pytest

from tests.remote.servers import SECRET
from tinykiln import InputError, Pipeline, TransientError
from tinykiln.base import notices
from tinykiln.config.urls import Url
from tinykiln.remote import access, listing
from tinykiln.remote.download import download, downloaded_path
from tinykiln.remote.listing import list_files
from tinykiln.store import StaleInputError
from tinykiln.store.digests import files_under

pytestmark = pytest.mark.usefixtures("store")

TREE = {"cat/1.csv": b"11", "cat/a b&c%.csv": b"22", "d\u00f6g/1.csv": b"33", "empty.csv": b""}


def fetch(url):
    found = list_files(Url(url))
    return downloaded_path(download(Url(url), found), found)


def content(folder):
    return {name: path.read_bytes() for name, path in files_under(folder)}


def under(prefix, files):
    return {f"{prefix}/{name}": each for name, each in files.items()}


def inodes(folder):
    return {name: path.stat().st_ino for name, path in files_under(folder)}


@pytest.mark.parametrize("server", ["web", "bucket"])
def test_only_what_has_changed_is_downloaded_again(server, request):
    site = request.getfixturevalue(server)
    site.put(under("data", TREE) | {"data2/other.csv": b"44"})
    first = fetch(site.url("data"))
    assert content(first) == TREE == content(fetch(site.url("data/")))
    assert first.name == "data"

    changes = {"cat/1.csv": b"12", "cat/2.csv": b"55"}
    site.put(under("data", changes))
    second = fetch(site.url("data"))
    assert content(second) == TREE | changes
    kept = inodes(first).items() & inodes(second).items()
    assert {name for name, _ in kept} == set(TREE) - set(changes)
    assert content(first) == TREE
    assert fetch(site.url("data/cat/1.csv")).read_bytes() == b"12"


def test_a_web_file_is_not_trusted_within_the_second_of_its_change(web):
    for text in (b"one", b"two"):
        (web.folder / "x.csv").write_bytes(text)
        assert fetch(web.url("x.csv")).read_bytes() == text


def test_a_long_listing_outlives_its_server(bucket, s3_server):
    """S3 lists a thousand objects at a time."""
    files = {f"{number % 3}/{number}.bin": b"%d" % number for number in range(1100)}
    bucket.put(under("data", files))
    bucket.files.call_s3("put_object", Bucket=bucket.name, Key="data/3/", Body=b"")
    done = []

    def kill_midway(label, count, total):
        done.append(total)
        if len(done) == 600:
            s3_server.kill()

    with notices.reporting_progress(kill_midway):
        try:
            with pytest.raises(TransientError, match="the connection failed"):
                fetch(bucket.url("data"))
        finally:
            s3_server.start()
        assert content(fetch(bucket.url("data"))) == files
    assert done[0] == 1100 and 0 < done[-1] <= 500


def test_a_body_that_ends_early_is_never_kept(web):
    web.put({"x.bin": bytes(100_000)})
    web.cut_after = 50_000
    with pytest.raises(TransientError):
        fetch(web.url("x.bin"))
    web.cut_after = -1
    assert fetch(web.url("x.bin")).stat().st_size == 100_000


def test_a_change_during_the_download_starts_the_run_over(web):
    web.put({"x.csv": b"old"})
    found = list_files(Url(web.url("x.csv")))
    web.put({"x.csv": b"new"})
    with pytest.raises(StaleInputError, match="changed while"):
        download(Url(web.url("x.csv")), found)


@pytest.mark.parametrize(
    ("status", "kind"),
    [(401, InputError), (403, InputError), (404, InputError)]
    + [(status, TransientError) for status in (429, 500, 503)],
)
@pytest.mark.parametrize("name", ["data/", "data/x.csv"])
def test_only_faults_that_can_heal_are_transient_and_none_tells_a_secret(web, name, status, kind):
    web.fault = lambda method, path: status
    with pytest.raises(kind, match=f"{web.url(name)}.*{status}") as failure:
        fetch(f"http://me:{SECRET}@{web.host}/{name}?token={SECRET}")
    assert SECRET not in "".join(traceback.format_exception(failure.value))


def test_a_silent_server_times_out(no_proxies, monkeypatch):
    monkeypatch.setattr(access, "_SILENT_SECONDS", 0.1)
    with (
        socket.create_server(("127.0.0.1", 0)) as silent,
        pytest.raises(TransientError, match="timed out"),
    ):
        fetch(f"http://127.0.0.1:{silent.getsockname()[1]}/x.npz")


def test_logins_and_tokens_reach_every_request(web, monkeypatch, tmp_path):
    web.put(under("data", TREE))
    login = "Basic " + base64.b64encode(f"me:{SECRET}".encode()).decode()
    assert content(fetch(f"http://me:{SECRET}@{web.host}/data/?token=t")) == TREE
    assert all(path.endswith("?token=t") and sent == login for _, path, sent in web.requests)

    (tmp_path / "netrc").write_text(f"machine 127.0.0.1 login me password {SECRET}\n")
    monkeypatch.setenv("NETRC", str(tmp_path / "netrc"))
    fetch(web.url("data/cat/1.csv"))
    assert web.requests[-1][2] == login


def test_s3_refusals_are_not_worth_retrying(bucket, monkeypatch):
    bucket.put({"x.npz": b"x"})
    for url in (bucket.url("absent"), "s3://absent-bucket/x.npz"):
        with pytest.raises(InputError, match="does not exist"):
            fetch(url)
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "a-wrong-secret")
    with pytest.raises(InputError, match=r"refuses access \(403\)"):
        fetch(bucket.url("x.npz"))
    monkeypatch.delenv("AWS_ACCESS_KEY_ID")
    monkeypatch.delenv("AWS_SECRET_ACCESS_KEY")
    with pytest.raises(InputError, match="no credentials"):
        fetch(bucket.url("x.npz"))


def test_an_index_page_leads_only_downwards(web):
    links = ["x.csv", "./y.csv", "../up.csv", "/up.csv", "?C=N", "%2e%2e/up.csv", "a%2F..%2Fb", "#"]
    page = "".join(f'<a href="{link}">.</a>' for link in links).encode()
    web.put({"data/index.html": page, "data/x.csv": b"1", "data/y.csv": b"2", "up.csv": b"3"})
    assert content(fetch(web.url("data"))) == {"x.csv": b"1", "y.csv": b"2"}


def test_limits_and_unknown_schemes_are_named(web, monkeypatch):
    web.put(under("data", TREE))
    monkeypatch.setattr(listing, "MAX_OBJECTS", 3)
    with pytest.raises(InputError, match="over 3 files"):
        fetch(web.url("data"))
    with pytest.raises(InputError, match="Use s3, http or https"):
        fetch("htp://127.0.0.1/x.npz")


def test_a_config_shows_a_url_without_its_secrets(tmp_path):
    pipeline = Pipeline(model=f" HTTPS://me:{SECRET}@127.0.0.1/a%20b.onnx?sig={SECRET} ")
    assert (str(pipeline.model), pipeline.model.name) == (
        "https://127.0.0.1/a%20b.onnx",
        "a b.onnx",
    )
    shown = [repr(pipeline), pipeline.model_dump_json(), pipeline.model_dump(), pipeline.settings()]
    assert SECRET not in str(shown)
    assert Pipeline(model=(tmp_path / "a b.onnx").as_uri()).model == tmp_path / "a b.onnx"
    for bad in (
        f"s3://key:{SECRET}@bucket/x",
        f"http://me:{SECRET}/x@127.0.0.1/x",
        "s3://",
        f"http:/me:{SECRET}@127.0.0.1/x",
        [f"http://me:{SECRET}@127.0.0.1/x?token={SECRET}"],
    ):
        with pytest.raises(InputError, match="model: ") as failure:
            Pipeline.load(None, {"model": bad})
        assert SECRET not in str(failure.value)
