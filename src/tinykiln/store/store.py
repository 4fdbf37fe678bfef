"""The store's layout, and how artifacts enter and leave it.

objects/<digest>/   an artifact's files; the folder's time is that of its last use
records/<key>       which artifact a step gave for a cache key
results/<key>       Prefect's copy of that, which counts only while it agrees
work/<id>/          scratch space; `held` is locked for as long as its owner lives
locks/
"""

import hashlib
import json
import os
import shutil
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Generic

from pydantic import BaseModel, ConfigDict, Field, field_validator
from pydantic_core import to_json
from typing_extensions import TypeVar

from tinykiln.base.errors import InputError
from tinykiln.store.digests import folder_digests, json_digest
from tinykiln.store.locks import Lock

FORMAT_VERSION = 1
Kind = TypeVar("Kind", default=Any, covariant=True)
"""One of `kinds`. It exists only for type checkers, to tell arguments apart."""


class _Distinct(tuple[Any, ...]):
    """Prefect draws an edge wherever it meets an object of a result again, and all `()` are one."""


class Artifact(BaseModel, Generic[Kind]):
    """A handle to an immutable folder in the current store."""

    model_config = ConfigDict(frozen=True, validate_default=True)

    digest: str
    warnings: tuple[str, ...] = ()
    """What the step that made it warned of."""
    seconds: float = 0.0
    """How long that step took. No part of the handle's identity."""
    shown: tuple[tuple[str, str, str], ...] = Field(default=(), repr=False)
    """What that step showed in the UI: key, markdown and description. No part of it either."""

    @field_validator("warnings", "shown")
    @classmethod
    def _distinct(cls, items: tuple[Any, ...]) -> tuple[Any, ...]:
        return _Distinct(items)

    @property
    def path(self) -> Path:
        return current_store().objects / self.digest

    def __truediv__(self, name: str | Path) -> Path:
        return self.path / name

    def read_json(self, name: str) -> Any:
        return json.loads((self / name).read_bytes())

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Artifact) and (
            (self.digest, self.warnings) == (other.digest, other.warnings)
        )

    def __hash__(self) -> int:
        return hash(self.digest)


@dataclass
class Draft:
    """A folder being filled. `artifact` is set when the `create` block ends."""

    path: Path
    artifact: Artifact = field(init=False)


@dataclass(frozen=True)
class Store:
    """The artifacts and cache records under one home folder. Safe to share between processes."""

    home: Path

    @property
    def root(self) -> Path:
        # Each format has its own folder, so that releases can share a home.
        return self.home / f"store-v{FORMAT_VERSION}"

    @property
    def objects(self) -> Path:
        return self.root / "objects"

    @property
    def records(self) -> Path:
        return self.root / "records"

    @property
    def results(self) -> Path:
        return self.root / "results"

    @property
    def work(self) -> Path:
        return self.root / "work"

    @property
    def locks(self) -> Path:
        return self.root / "locks"

    def lock(self, name: str = "store") -> Lock:
        """A named lock. The default one is held briefly, to add, claim or remove an entry."""
        return Lock(self._made(self.locks) / name)

    @contextmanager
    def scratch(self) -> Iterator[Path]:
        """An empty folder for the block. Until it ends, nothing used meanwhile is pruned."""
        folder = self.work / uuid.uuid4().hex
        held = Lock(folder / "held")
        with self.lock():
            self._made(folder / "files")
            held.acquire()
        try:
            yield folder / "files"
        finally:
            shutil.rmtree(folder / "files", ignore_errors=True)
            held.release()
            shutil.rmtree(folder, ignore_errors=True)

    @contextmanager
    def create(self) -> Iterator[Draft]:
        """Fill `draft.path`; it becomes `draft.artifact`, whole, if the block succeeds."""
        with self.scratch() as folder:
            draft = Draft(self._made(folder / "draft"))
            yield draft
            draft.artifact = Artifact(digest=json_digest(folder_digests(draft.path)))
            final = self._made(self.objects) / draft.artifact.digest
            with self.lock(final.name):
                if not self.has(draft.artifact):
                    with self.lock():
                        if os.path.lexists(final):
                            final.rename(folder / "damaged")
                        os.utime(draft.path)
                        draft.path.rename(final)

    def put_json(self, name: str, value: Any) -> Artifact:
        """An artifact of one file, which holds a pydantic model or plain data."""
        with self.create() as draft:
            (draft.path / name).write_bytes(to_json(value, indent=2) + b"\n")
        return draft.artifact

    def has(self, artifact: Artifact) -> bool:
        """Whether the artifact is there with every byte intact. Counts as a use of it."""
        folder = self.objects / artifact.digest
        try:
            with self.lock():
                os.utime(folder)
            return json_digest(folder_digests(folder)) == artifact.digest
        except OSError:
            return False

    def remember(self, key: str, artifact: Artifact) -> None:
        """Record that `key` gave `artifact`."""
        body = artifact.digest.encode() + b"\n" + artifact.model_dump_json().encode()
        with self.scratch() as folder:
            (folder / key).write_bytes(_checksum(key, body) + b"\n" + body)
            (folder / key).replace(self._made(self.records) / key)

    def recall(self, key: str) -> Artifact | None:
        """What `key` gave, if the record and the artifact are both intact."""
        digest, handle = self.read_record(key) or ("", b"")
        if digest and self.has(Artifact(digest=digest)):
            return Artifact.model_validate_json(handle)
        return None

    def read_record(self, key: str) -> tuple[str, bytes] | None:
        """The artifact's digest and its handle as JSON. None if missing or damaged."""
        try:
            checksum, _, body = (self.records / key).read_bytes().partition(b"\n")
        except OSError:
            return None
        if checksum != _checksum(key, body):
            return None
        digest, _, handle = body.partition(b"\n")
        return digest.decode(), handle

    def _made(self, folder: Path) -> Path:
        try:
            folder.mkdir(parents=True, exist_ok=True)
        except (PermissionError, NotADirectoryError, FileExistsError) as error:
            raise InputError(
                f'Cannot keep the store in "{self.home}": {error.strerror} ("{error.filename}"). '
                "Set TINYKILN_HOME to a folder that you can write to."
            ) from None
        return folder


def _checksum(key: str, body: bytes) -> bytes:
    return hashlib.sha256(key.encode() + body).hexdigest().encode()


_chosen: ContextVar[Store | None] = ContextVar("store", default=None)


def current_store() -> Store:
    """The running step's store; otherwise the one in `TINYKILN_HOME`, or in the user's cache."""
    if chosen := _chosen.get():
        return chosen
    cache = Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache")
    home = Path(os.environ.get("TINYKILN_HOME") or cache / "tinykiln")
    return Store(home.expanduser().absolute())


@contextmanager
def using_store(store: Store) -> Iterator[None]:
    """Make `store` the current one for the block, whatever this process's environment says."""
    token = _chosen.set(store)
    try:
        yield
    finally:
        _chosen.reset(token)
