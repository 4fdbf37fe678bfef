"""The output folder."""

import json
import os
import shutil
import zipfile
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.operations.killing import NAMES, publish, version_in
from tests.operations.processes import python, started
from tinykiln import InputError
from tinykiln.base import notices
from tinykiln.output import check_replaceable, discard_folder
from tinykiln.store.digests import folder_digests


@pytest.fixture
def out(tmp_path, store):
    publish(tmp_path / "out", "old")
    return tmp_path / "out"


def test_the_manifest_lists_every_file_and_none_is_a_link_to_the_store(out, store):
    found = folder_digests(out)
    del found["manifest.json"], found["run.json"]
    assert json.loads((out / "manifest.json").read_text())["files"] == found
    assert {(out / name).lstat().st_nlink for name in NAMES} == {1}
    shutil.rmtree(store.root)
    assert version_in(out) == "old"


@pytest.mark.parametrize("atomic", [True, False])
@pytest.mark.slow
def test_kill_9_at_any_file_operation_leaves_the_old_folder_or_the_new(tmp_path, store, atomic):
    with started(python("tests.operations.killing", "main", tmp_path / "root", atomic)) as run:
        assert run.finish() == 0
        operations, *versions = run.output.split()
    assert int(operations) > 50 and versions == ["new", "old"]


def test_writers_at_once_leave_one_whole_folder(out):
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda number: publish(out, str(number)), range(12)))
    assert version_in(out).isdecimal()
    assert list(out.parent.iterdir()) == [out]


def test_an_equal_result_leaves_the_files_untouched(out):
    before = (out / "a").stat()
    publish(out, "old")
    assert (out / "a").stat().st_mtime_ns == before.st_mtime_ns
    (out / "a").unlink()
    publish(out, "old")
    assert version_in(out) == "old"


def test_what_the_user_added_stays(out, tmp_path):
    (out / "deep/notes.txt").write_text("mine")
    (out / "empty").mkdir()
    (tmp_path / "elsewhere").mkdir()
    (tmp_path / "elsewhere/file").write_text("far")
    (out / "link").symlink_to(tmp_path / "elsewhere")
    with notices.collecting_warnings() as warnings:
        publish(out, "new")
    assert version_in(out) == "new" and not warnings
    assert (out / "deep/notes.txt").read_text() == "mine"
    assert (out / "empty").is_dir() and (out / "link").is_symlink()
    assert (tmp_path / "elsewhere/file").read_text() == "far"


def test_what_the_user_edited_is_set_aside_with_a_warning(out):
    for number in (1, 2):
        (out / "deep/b").write_text(f"edit {number}")
        with notices.collecting_warnings() as warnings:
            publish(out, "old")
        assert version_in(out) == "old"
        assert "deep/b" in warnings[0] and f"out.kept-{number}" in warnings[0]
    assert (out.parent / "out.kept-1/deep/b").read_text() == "edit 1"


def test_a_link_to_the_folder_stays_a_link(out, tmp_path):
    (tmp_path / "link").symlink_to(out)
    publish(tmp_path / "link", "new")
    assert (tmp_path / "link").is_symlink() and version_in(out) == "new"


@pytest.mark.parametrize("manifest", [None, "{", "[]", '{"format_version": 1, "files": {}}'])
def test_a_folder_of_somebody_elses_is_refused(tmp_path, store, manifest):
    (tmp_path / ("notes" if manifest is None else "manifest.json")).write_text(manifest or "")
    before = folder_digests(tmp_path)
    with pytest.raises(InputError, match="is not empty"):
        publish(tmp_path, "new")
    assert folder_digests(tmp_path) == before


def test_other_refusals(out, store, monkeypatch):
    def refused(match, path, flow="build", **options):
        with pytest.raises(InputError, match=match):
            check_replaceable(path, flow, **options)

    refused("written by `build`, not by `prepare`", out, "prepare")
    refused("is a file", out / "a")
    refused("no writable folder", out / "a/below")
    refused("overlaps the store", store.home)
    refused("would replace", out, inputs=[out / "deep/b"])
    refused("lies in the input", out, inputs=[out.parent])
    check_replaceable(out, "build", inputs=[out / "added.onnx"])
    (out.parent / "out.zip").write_text("mine")
    refused("not written by tinykiln", out, archive=True)
    manifest = json.loads((out / "manifest.json").read_text())
    (out / "manifest.json").write_text(json.dumps(manifest | {"format_version": 2}))
    refused("Upgrade tinykiln", out)
    monkeypatch.chdir(out / "deep")
    refused("working directory", out)


def test_the_zip_is_reproducible(out, tmp_path):
    (out / "notes").touch()
    os.utime(out / "a", (0, 0))
    for folder in (out, out, tmp_path / "other"):
        publish(folder, "old", archive=True)
    assert (tmp_path / "out.zip").read_bytes() == (tmp_path / "other.zip").read_bytes()
    with zipfile.ZipFile(tmp_path / "out.zip") as archive:
        assert archive.namelist() == [*NAMES, "manifest.json"]
        assert archive.read("deep/b") == b"old"


def test_a_folder_is_discarded_only_if_it_is_all_ours(out):
    (out / "notes").touch()
    discard_folder(out, "build")
    (out / "notes").unlink()
    discard_folder(out, "build")
    assert not any(out.parent.iterdir())
