"""The user's own training, as a step."""

import json
import shutil
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from tinykiln.base.notices import warn
from tinykiln.config.training import TrainSpec
from tinykiln.runtime.caching import cached_task
from tinykiln.store import Artifact, current_store, kinds
from tinykiln.training import changed_files, train


@dataclass(frozen=True)
class Part:
    """A file or a folder of an artifact, and its place in an output folder."""

    place: str
    artifact: Artifact
    name: str = ""


@cached_task
def train_model(
    prepared: Sequence[Part], spec: str, files: Mapping[str, str], seed: int
) -> Artifact[kinds.Trained]:
    """Run the `train` command on a copy of the prepared folder, and keep the model that it saves.

    `spec` is JSON, so that its folders count by name. `files` are the digests of those it names.
    """
    store, written = current_store(), json.loads(spec)
    settings = TrainSpec.model_validate(written, context={"folder": Path(written["folder"])})
    with store.scratch() as work, store.create() as draft:
        for part in prepared:
            _copy(part.artifact / part.name, work / "prepared" / part.place)
        train(settings, work / "prepared", draft.path, seed)
    for name in changed_files(settings, files):
        warn(
            f'"{name}" changed during training, so the next run trains again. If the command '
            "writes that file, name only its folder there."
        )
    return draft.artifact


def _copy(source: Path, target: Path) -> None:
    target.parent.mkdir(parents=True, exist_ok=True)
    (shutil.copytree if source.is_dir() else shutil.copyfile)(source, target)
