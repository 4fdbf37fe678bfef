"""A flow of three tiny steps. `model` is any text file; words in it script what the steps do."""

import os
import sys
import time
from pathlib import Path

from tinykiln import InputError, Pipeline, TinykilnError
from tinykiln.base import notices
from tinykiln.base.tools import run_tool
from tinykiln.runtime.caching import cached_task
from tinykiln.runtime.running import Result, pipeline_flow, publish
from tinykiln.store import Artifact, Source, current_store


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


@cached_task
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
    return text_artifact("text", text.strip())


@cached_task(label="{times} times")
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


@pipeline_flow(out="toy")
def toy(pipeline: Pipeline) -> Result:
    model = Source.of(pipeline.model)
    repeated = repeat.submit(read.submit(model), pipeline.seed + 1)
    greeting = greet.submit(pipeline.name)
    return publish({".": repeated.result(), "extra": greeting.result()}, sources={"model": model})


def toy_pipeline(folder, text="ab", **settings):
    model = Path(folder) / "model.txt"
    model.write_text(text)
    retries = {"delay_seconds": 0.01}
    return Pipeline(**{"model": model, "out": Path(folder) / "out", "retries": retries, **settings})


def computed(result):
    return [stage.name for stage in result.stages if not stage.cached]


def main():
    try:
        toy(Pipeline.model_validate_json(sys.argv[1]))
    except TinykilnError as error:
        print(error)
        sys.exit(error.exit_status)
