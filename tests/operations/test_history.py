"""The history beside an output folder."""

import itertools
import os
import signal
import sys

import pytest

from tests.operations.project import whole
from tinykiln import CheckError, InputError
from tinykiln.base import notices
from tinykiln.output import history, publish_folder
from tinykiln.output.folder import restore_folder

pytestmark = pytest.mark.usefixtures("store")


@pytest.fixture
def out(tmp_path):
    return tmp_path / "bundle"


def publish(out, text, kept=2, archive=False):
    (source := out.with_name("source")).write_text(text)
    facts = {"versions": {"tinykiln": "0"}}
    contents = {"host/model.c": source}
    publish_folder(out, "build", contents, facts=facts, stages=[], archive=archive, kept=kept)
    return history.bundle_id(out)


def text_of(folder):
    whole(folder)
    return (folder / "host/model.c").read_text()


def earlier(out):
    return "".join(text_of(entry.path) for entry in history.earlier(out))


def test_it_holds_the_latest_that_differ(out):
    seen = []
    for text in "aabcbd":
        publish(out, text)
        seen.append(earlier(out))
    assert seen == ["", "", "a", "ba", "ca", "bc"]
    publish(out, "e", kept=0)
    assert earlier(out) == "dbc"


def test_a_restore_keeps_what_it_replaces_and_what_the_user_added(out):
    first = publish(out, "a", archive=True)
    zipped = out.with_name("bundle.zip").read_bytes()
    (out / "host/model.c").write_text("edited")
    publish(out, "b", kept=1)
    publish(out, "c", kept=0, archive=True)
    (out / "notes.txt").write_text("mine")
    restore_folder(out, f" {first.upper()} ")
    assert (out / "notes.txt").read_text() == "mine"
    (out / "notes.txt").unlink()
    assert (text_of(out), earlier(out)) == ("a", "cb")
    assert out.with_name("bundle.zip").read_bytes() == zipped


def test_damage_is_named_and_never_restored(out):
    publish(out, "a", kept=0)
    (out / "host/model.c").write_text("edited")
    with notices.collecting_warnings() as warnings:
        second = publish(out, "b")
    assert "history has no copy" in warnings[0]
    publish(out, "c")
    (history.history_folder(out) / "index.json").write_text("{")
    assert earlier(out) == "b"
    (history.history_folder(out) / second / "host/model.c").write_text("rotten")
    with pytest.raises(CheckError, match=r"host/model\.c has changed"):
        restore_folder(out, second)
    for wanted in ("", "..", "fffffffffffff"):
        with pytest.raises(InputError, match="no bundle with the id"):
            restore_folder(out, wanted)
    assert text_of(out) == "c"


def test_the_first_index_format_opens_and_a_newer_one_is_refused(out):
    first, second, _ = (publish(out, text) for text in "abc")
    index = history.history_folder(out) / "index.json"
    times = f'"{first}": "2026-03-02T02:00:05+00:00", "{second}": "2026-03-01T02:00:05+00:00"'
    index.write_text(f'{{"format_version": 1, "published": {{{times}}}}}')
    assert earlier(out) == "ab"
    index.write_text('{"format_version": 2}')
    with pytest.raises(InputError, match="Upgrade tinykiln"):
        history.earlier(out)


def killed_at(step, call):
    """Whether a child that makes the call was killed before its `step`th change of a file."""
    if (child := os.fork()) == 0:
        changes = itertools.count()

        def count(event, _):
            if (
                event.startswith(("os.rename", "os.mkdir", "os.r", "shutil."))
                and next(changes) == step
            ):
                os.kill(os.getpid(), signal.SIGKILL)

        sys.addaudithook(count)
        try:
            call()
            os._exit(0)
        finally:
            os._exit(1)
    status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
    assert status in (0, -signal.SIGKILL)
    return bool(status)


@pytest.mark.filterwarnings("ignore:.*fork")
@pytest.mark.slow
def test_a_restore_that_is_killed_anywhere_loses_nothing(tmp_path):
    outcomes = set()
    for step in itertools.count():
        (out := tmp_path / str(step) / "bundle").parent.mkdir()
        first = publish(out, "a")
        publish(out, "b", kept=0)
        was_killed = killed_at(step, lambda out=out, first=first: restore_folder(out, first))
        outcomes.add((text_of(out), earlier(out), was_killed))
        if not was_killed:
            break
    assert outcomes == {("b", "a", True), ("a", "b", True), ("a", "b", False)}
