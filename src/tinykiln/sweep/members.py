"""The pipelines that a grid stands for."""

import copy
import json
import os
from collections.abc import Mapping, Sequence
from typing import Any

from pydantic import BaseModel, JsonValue, ValidationError

from tinykiln.base.errors import InputError
from tinykiln.config.document import Document
from tinykiln.config.overrides import apply_override
from tinykiln.config.pipeline import Pipeline
from tinykiln.config.problems import describe_problems


def member_pipeline(base: Pipeline, overrides: Mapping[str, JsonValue]) -> Pipeline:
    """`base` with the overrides applied as if they were written in its config file."""
    assert base.sweep is not None
    document = Document({key: getattr(base, key) for key in base.model_fields_set})
    for top in {key.split(".")[0] for key in overrides} & set(Pipeline.model_fields):
        document.values[top] = _as_written(getattr(base, top))
    for key, value in overrides.items():
        apply_override(document, key, copy.deepcopy(value))
    try:
        return Pipeline.model_validate(document.values, context={"folder": base.sweep.folder})
    except ValidationError as error:
        raise InputError(describe_problems(error, document, Pipeline)) from None


def _as_written(value: Any) -> Any:
    if isinstance(value, BaseModel):
        given = value.model_fields_set | {"step"}  # which tells the preprocessing steps apart
        return {key: _as_written(item) for key, item in value if key in given}
    if isinstance(value, tuple | list):
        return [_as_written(item) for item in value]
    return copy.copy(value)


def shown(value: JsonValue, alternatives: Sequence[JsonValue]) -> str:
    """A grid value as the table has it. Absolute paths lose the folder that they share."""
    if not isinstance(value, str):
        return json.dumps(value, ensure_ascii=False)
    if not value.startswith("/"):
        return value
    paths = [each for each in alternatives if isinstance(each, str) and each.startswith("/")]
    return os.path.relpath(value, os.path.commonpath([os.path.split(path)[0] for path in paths]))
