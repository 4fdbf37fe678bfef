"""A reader sees the old upload or the new one, wherever the transfer stops."""

import io
import socket
import threading
import zipfile
from contextlib import contextmanager, suppress

import numpy as np
import pytest

from tinykiln import InputError, TransientError
from tinykiln.config.urls import Url
from tinykiln.remote.upload import archive_at, check_upload, upload


def bundle(manifest):
    with zipfile.ZipFile(zipped := io.BytesIO(), "w") as archive:
        archive.writestr("manifest.json", manifest)
    return zipped.getvalue()


@contextmanager
def failing_link(port, budget):
    """A way to the server that breaks for good once `budget` bytes have gone there."""
    left = [budget]

    def pass_on(source, target, counted):
        with source, suppress(OSError):
            while (chunk := source.recv(1 << 14)) and left[0] > 0:
                left[0] -= len(chunk) * counted
                target.sendall(chunk)
        with suppress(OSError):
            target.shutdown(socket.SHUT_RDWR)

    def accept():
        with suppress(OSError):
            while True:
                near, far = entrance.accept()[0], socket.create_connection(("127.0.0.1", port))
                for ends in ((near, far, True), (far, near, False)):
                    threading.Thread(target=pass_on, args=ends, daemon=True).start()

    with socket.create_server(("127.0.0.1", 0)) as entrance:
        threading.Thread(target=accept, daemon=True).start()
        yield f"http://127.0.0.1:{entrance.getsockname()[1]}"
        entrance.shutdown(socket.SHUT_RDWR)


def test_a_broken_transfer_leaves_the_old_bundle(bucket, s3_server, monkeypatch, tmp_path):
    old, new = (bundle(np.random.default_rng(seed).bytes(2_000_000)) for seed in (0, 1))
    archive, target = tmp_path / "bundle.zip", archive_at(Url(bucket.url("kws/")))
    archive.write_bytes(old)
    assert upload(archive, target) and not upload(archive, target)

    archive.write_bytes(new)
    with failing_link(s3_server.port, 1_000_000) as link, monkeypatch.context() as changed:
        changed.setenv("AWS_ENDPOINT_URL", link)
        with pytest.raises(TransientError, match="Cannot upload"):
            upload(archive, target)
    assert bucket.get("kws/bundle.zip") == old
    assert upload(archive, target)
    assert bucket.get("kws/bundle.zip") == new


def test_a_folder_takes_an_upload_but_keeps_a_strangers_zip(tmp_path):
    (tmp_path / "made.zip").write_bytes(bundle(b"{}"))
    target = archive_at(tmp_path / "share")
    assert upload(tmp_path / "made.zip", target) and not upload(tmp_path / "made.zip", target)
    assert list(target.parent.iterdir()) == [tmp_path / "share/bundle.zip"]
    with pytest.raises(InputError, match="not written by tinykiln"):
        check_upload(tmp_path / "share")
    with pytest.raises(InputError, match="half a bundle"):
        check_upload(Url("http://127.0.0.1/kws"))
