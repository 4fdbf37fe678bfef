"""A flow of three tiny steps. `model` is any text file; words in it script what the steps do."""

import sys
import uuid
from pathlib import Path

from tests.operations.processes import python
from tests.operations.toy_steps import greet, read, repeat
from tinykiln import Pipeline, TinykilnError
from tinykiln.runtime.publishing import Result, publish
from tinykiln.runtime.running import pipeline_flow
from tinykiln.store import Source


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


def toy_command(folder, text):
    """The command, and a word by which to find its run."""
    pipeline = toy_pipeline(folder, text)
    model = pipeline.model.rename(folder / f"{uuid.uuid4().hex}.txt")
    settings = pipeline.model_copy(update={"model": model}).model_dump_json(exclude_unset=True)
    return python("tests.operations.toy", "main", settings), model.stem


def computed(result):
    return [stage.name for stage in result.stages if not stage.cached]


def main():
    try:
        toy(Pipeline.model_validate_json(sys.argv[1]))
    except TinykilnError as error:
        print(error)
        sys.exit(error.exit_status)
