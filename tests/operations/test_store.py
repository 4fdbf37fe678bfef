"""The store, sources, cache keys and pruning, without Prefect."""

import hashlib
import importlib.util
import json
import os
import shutil
import time
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta
from pathlib import Path

import pytest

import tinykiln
from tests.operations.toy_steps import text_artifact
from tinykiln import InputError
from tinykiln.cli import main
from tinykiln.config.operations import RetrySpec
from tinykiln.runtime import keys
from tinykiln.store import Source, digests
from tinykiln.store.pruning import prune, usage

pytestmark = pytest.mark.usefixtures("store")


def aged(name, size, days):
    artifact = text_artifact(name, "x" * size)
    then = time.time() - days * 86_400
    os.utime(artifact.path, (then, then))
    return artifact


def test_a_failed_draft_leaves_nothing(store):
    with pytest.raises(ZeroDivisionError), store.create() as draft:
        (draft.path / "half").write_text("half")
        raise ZeroDivisionError
    assert not [path for path in store.root.rglob("*") if path.is_file()]


@pytest.mark.parametrize(
    "harm",
    [
        lambda folder: (folder / "a").write_text("two"),
        lambda folder: (folder / "a").rename(folder / "b"),
        lambda folder: (folder / "b").touch(),
        shutil.rmtree,
    ],
)
def test_damage_is_seen_and_mended_by_making_the_artifact_again(store, harm):
    artifact = text_artifact("a", "one")
    harm(artifact.path)
    assert not store.has(artifact)
    assert text_artifact("a", "one") == artifact
    assert store.has(artifact)


def test_no_changed_byte_of_a_record_goes_unseen(store):
    artifact = text_artifact("a", "one")
    store.remember("key", artifact)
    assert store.recall("key") == artifact
    whole = (store.records / "key").read_bytes()
    for at in range(len(whole)):
        (store.records / "key").write_bytes(whole[:at] + bytes([whole[at] ^ 1]) + whole[at + 1 :])
        assert store.read_record("key") is None
    (store.records / "other").write_bytes(whole)
    assert store.read_record("other") is None


def test_a_lock_admits_one_thread_at_a_time(store):
    counter = store.home / "counter"
    counter.write_text("0")

    def count(_):
        with store.lock("counting"):
            counter.write_text(str(int(counter.read_text()) + 1))

    with ThreadPoolExecutor(8) as pool:
        list(pool.map(count, range(200)))
    assert counter.read_text() == "200"


def test_a_remembered_digest_does_not_outlive_a_write(tmp_path, monkeypatch):
    monkeypatch.setattr(digests, "_SETTLED_NANOSECONDS", 0)
    (path := tmp_path / "data").write_text("one")
    before = path.stat()
    assert Source.of(path).digest == hashlib.sha256(b"one").hexdigest()
    while path.stat().st_ctime_ns == before.st_ctime_ns:
        path.write_text("two")
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert Source.of(path).digest == hashlib.sha256(b"two").hexdigest()


def test_a_folder_is_known_by_its_names_and_bytes_even_with_a_loop_in_it(tmp_path):
    (tmp_path / "set/cat").mkdir(parents=True)
    (tmp_path / "set/cat/0.png").write_text("pixels")
    (tmp_path / "set/cat/up").symlink_to("..")
    first = Source.of(tmp_path / "set").digest
    assert Source.of((tmp_path / "set").rename(tmp_path / "moved")).digest == first
    (tmp_path / "moved/cat").rename(tmp_path / "moved/dog")
    assert Source.of(tmp_path / "moved").digest != first


def test_sources_that_cannot_be_read_are_named(tmp_path):
    with pytest.raises(InputError, match=r"absent\.npz.*does not exist"):
        Source.of(tmp_path / "absent.npz")
    os.mkfifo(tmp_path / "pipe")
    with pytest.raises(InputError, match="pipe or a device"):
        Source.of(tmp_path / "pipe")


def test_different_arguments_give_different_keys(tmp_path):
    for name in ("a.onnx", "b.onnx", "a.tflite", "weights"):
        (tmp_path / name).write_text("same")
    values = [1, 1.0, True, "1", None, [1], [[1]], {"1": 1}, {1: 1}, {1}, b"1", RetrySpec()]
    values += [RetrySpec(count=1), tmp_path / "a.onnx", tmp_path / "a.tflite"]
    values += [Source.of(tmp_path / "a.onnx", tmp_path / "weights"), text_artifact("a", "1")]
    found = [keys.Inputs.of({"x": value}).digest for value in values]
    assert len(set(found)) == len(values)
    assert keys.Inputs.of({"x": Source.of(tmp_path / "b.onnx")}).digest == found[13]


def test_the_key_covers_helpers_kernels_and_library_versions(tmp_path, monkeypatch):
    copy = shutil.copytree(Path(tinykiln.__file__).parent, tmp_path / "tinykiln")
    monkeypatch.setattr(tinykiln, "__file__", str(copy / "__init__.py"))
    digest = keys.code_digest.__wrapped__
    seen = [digest()]
    for path in (copy / "ir/window.py", next(copy.glob("codegen/backends/**/*.h"))):
        path.write_text(path.read_text() + "\n")
        seen.append(digest())
    monkeypatch.setitem(keys.versions(), "numpy", "0.1")
    assert len({*seen, digest()}) == 4


def test_the_key_of_a_users_task_covers_its_file_and_what_it_closes_over(tmp_path):
    def digest(name, helper, factor):
        (path := tmp_path / f"{name}.py").write_text(
            f"def helper(): return {helper}\n"
            "def make(factor):\n    def step(): return helper() * factor\n    return step\n"
        )
        spec = importlib.util.spec_from_file_location(name, path)
        spec.loader.exec_module(module := importlib.util.module_from_spec(spec))
        return keys.function_digest(module.make(factor))

    assert digest("a", 1, 1) == digest("b", 1, 1)
    assert len({digest("a", 1, 1), digest("c", 2, 1), digest("d", 1, 2)}) == 3


def test_pruning_goes_by_last_use(store):
    old, middle, new = aged("a", 100, 30), aged("b", 100, 20), aged("c", 100, 10)
    assert store.has(old)
    assert prune(store, older_than=timedelta(days=15)).removed.size_bytes == 100
    assert not middle.path.exists()
    prune(store, max_bytes=199)
    assert (old.path.exists(), new.path.exists()) == (True, False)


def test_pruning_removes_the_work_of_the_dead_only(store):
    (store.work / "dead/files").mkdir(parents=True)
    (store.work / "dead/held").touch()
    with store.scratch() as mine:
        prune(store, max_bytes=0)
        assert list(store.work.iterdir()) == [mine.parent]


def test_the_cache_command(store, capsys):
    aged("a", 1500, 40), aged("b", 700, 2), aged("c", 500, 1)
    assert main(["cache"]) == 0
    assert "3 cached results, 2.7 KB" in capsys.readouterr().out
    assert main(["cache", "--older-than", "30d", "--json"]) == 0
    assert json.loads(capsys.readouterr().out)["removed"] == {"artifacts": 1, "size_bytes": 1500}
    assert main(["cache", "--older-than", "30"]) == 2
    assert main(["cache", "--max-size", "1 kB"]) == 0
    assert usage(store).size_bytes == 500


def test_a_home_that_cannot_hold_a_store_is_named(tmp_path, monkeypatch):
    (tmp_path / "file").touch()
    monkeypatch.setenv("TINYKILN_HOME", str(tmp_path / "file"))
    with pytest.raises(InputError, match="Set TINYKILN_HOME"):
        text_artifact("a", "b")
