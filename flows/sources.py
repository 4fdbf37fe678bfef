"""The first stage of every flow: making each source a local file or folder."""

import uuid
from collections.abc import Sequence
from pathlib import Path
from typing import TypeVar

from pydantic import BaseModel

from tinykiln.config.pipeline import Pipeline
from tinykiln.config.urls import Url
from tinykiln.formats.model_files import weight_names
from tinykiln.remote.download import downloaded_path
from tinykiln.remote.listing import list_files
from tinykiln.runtime.publishing import current_job
from tinykiln.runtime.uncached import run_with_retries
from tinykiln.tasks.transfers import fetch_source

Settings = TypeVar("Settings", bound=BaseModel)


def with_local_data(pipeline: Pipeline) -> Pipeline:
    data = pipeline.data and _with_local(pipeline.data, "path", "test_path")
    return _with_local(pipeline, "transform").model_copy(update={"data": data})


def with_local_model(pipeline: Pipeline) -> Pipeline:
    compilers = tuple(_with_local(spec, "model") for spec in pipeline.external_compilers)
    return _with_local(pipeline, "model").model_copy(update={"external_compilers": compilers})


def with_local_golden_inputs(pipeline: Pipeline) -> Pipeline:
    if pipeline.golden.inputs is None:
        return with_local_data(pipeline)
    return pipeline.model_copy(update={"golden": _with_local(pipeline.golden, "inputs")})


def fetch(place: Path | Url) -> Path:
    if not isinstance(place, Url):
        return place
    path = _download(place, ())
    return _download(place, weights) if (weights := weight_names(path)) else path


def _with_local(settings: Settings, *keys: str) -> Settings:
    urls = {key: url for key in keys if isinstance(url := getattr(settings, key), Url)}
    return settings.model_copy(update={key: fetch(url) for key, url in urls.items()})


def _download(url: Url, beside: Sequence[str]) -> Path:
    listing = run_with_retries("list-source", url.name, lambda: list_files(url, beside))
    is_certain = all(file.is_certain for file in listing.files.values())
    fetched = fetch_source(url, listing, "" if is_certain else uuid.uuid4().hex)
    path = downloaded_path(fetched, listing)
    current_job.get().origins[str(path)] = str(url).rstrip("/")
    return path
