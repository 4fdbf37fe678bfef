"""Tiny steps. Like the built-in ones they import no Prefect, and most run in children."""

import ctypes
import hashlib
import importlib
import logging
import os
import resource
import sys
import tempfile
import time

from tinykiln import InputError
from tinykiln.base import notices
from tinykiln.base.tools import run_tool
from tinykiln.runtime import display
from tinykiln.runtime.caching import CachedTask, cached_task
from tinykiln.store import Artifact, Source, current_store


def isolated(label=""):
    return lambda function: CachedTask(function, label, isolated=True)


def text_artifact(name, text):
    with current_store().create() as draft:
        (draft.path / name).write_text(text)
    return draft.artifact


def visit(name):
    """Note this process in the store's home, and give the number of visits so far."""
    log = current_store().home / f"{name}.visits"
    with log.open("a") as file:
        file.write(f"{os.getpid()}\n")
    return len(visits(current_store(), name))


def visits(store, name):
    log = store.home / f"{name}.visits"
    return [int(pid) for pid in log.read_text().split()] if log.exists() else []


def hold(name):
    """Wait for as long as the test keeps the file `<name>.hold` in the store's home."""
    while (current_store().home / f"{name}.hold").exists():
        notices.check_stop()
        time.sleep(0.05)


@isolated()
def read(model: Source) -> Artifact:
    text = model.path.read_text()
    count = visit("read")
    hold("read")
    if "bad" in text:
        raise InputError("The model is bad.")
    if "flaky" in text and count < 3:
        raise OSError(5, "Input/output error")
    if "odd" in text:
        notices.warn("The model is odd.")
    if "tool" in text:
        script = 'echo tool speaking; sleep 1000 >&- 2>&- & echo $! > "$0"; [ $1 = 1 ] || wait'
        quick = "1" if "quick" in text else "0"
        run_tool(["sh", "-c", script, current_store().home / "tool.visits", quick])
    if "crash" in text and (count < 3 or "always" in text):
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        ctypes.string_at(0)
    if "bug" in text:
        raise KeyError("a bug")
    if "numeric" in text:
        with current_store().create():
            (current_store().home / "temporary").symlink_to(tempfile.mkdtemp())
            visit("numeric")
            hashlib.pbkdf2_hmac("sha512", b"", b"", 2**31 - 1)  # One call, of many minutes.
    return text_artifact("text", text.strip())


@isolated("{times} times")
def repeat(text: Artifact, times: int) -> Artifact:
    visit("repeat")
    with current_store().create() as draft:
        (draft.path / "repeated").write_text((text / "text").read_text() * times)
        hold("repeat")
    return draft.artifact


@cached_task
def greet(name: str) -> Artifact:
    visit("greet")
    hold("greet")
    return text_artifact("greeting", f"hello {name}")


@isolated()
def count_aloud() -> Artifact:
    logging.getLogger("tinykiln.toy").info("Counting 100%.")
    display.publish_table("Class Counts", [{"class": "cat", "rows": 3}], "Rows by class")
    notices.warn("Few cats.")
    return text_artifact("sum", str(sum(notices.track("Adding", range(4), 4))))


@isolated()
def look_around(turn: int) -> Artifact:
    """What the step's process has inherited, before it loads a library behind a helper's back."""
    found = {
        "variable": os.environ.get("TOY"),
        "folder": os.getcwd(),  # noqa: PTH109
        "loaded": [name for name in ("prefect", "jinja2") if name in sys.modules],
    }
    importlib.import_module("jinja2")
    return current_store().put_json("found.json", found)
