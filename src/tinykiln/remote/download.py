"""Copying what a listing names into the store, but for what an earlier copy has."""

import json
import os
import shutil
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from tinykiln.base.errors import InputError, TransientError
from tinykiln.base.notices import track
from tinykiln.config.urls import Url
from tinykiln.remote.access import CONNECTIONS, explaining
from tinykiln.remote.listing import Listing, Site, list_files
from tinykiln.store import Artifact, StaleInputError, current_store
from tinykiln.store.digests import json_digest

_FILES = "files"
_VERSIONS = "versions.json"


def downloaded_path(fetched: Artifact, listing: Listing) -> Path:
    return fetched / _FILES / listing.name


def download(url: Url, listing: Listing) -> Artifact:
    """What did arrive is kept even if the rest fails, so that a retry goes on from there."""
    store, failure = current_store(), None
    # These records outlast a change of tinykiln's code, which the cache's own do not.
    alone, several = (json_digest(["download", url.whole, many]) for many in (False, True))
    with store.create() as draft:
        root = _root(draft.path, listing)
        for name in listing.files:
            (root / name).parent.mkdir(parents=True, exist_ok=True)
        done: set[str] = set()
        for earlier in filter(None, map(store.recall, (several, alone))):
            _reuse(earlier, listing, root, done)
        missing = [name for name in listing.files if name not in done]
        _check_room(url, sum(listing.files[name].size or 0 for name in missing), root)
        try:
            _get(url, listing, missing, root, done)
        except TransientError as error:
            failure = error
        else:
            if missing:
                _check_unchanged(url, listing)
        versions = {
            name: [file.size, file.version]
            for name, file in listing.files.items()
            if name in done and file.is_certain
        }
        (draft.path / _VERSIONS).write_text(json.dumps(versions), "utf-8")
    if done:
        store.remember(several if len(listing.files) > 1 else alone, draft.artifact)
    if failure:
        raise failure
    return draft.artifact


def _root(folder: Path, listing: Listing) -> Path:
    return folder / _FILES / (listing.name if listing.is_folder else "")


def _reuse(earlier: Artifact, listing: Listing, root: Path, done: set[str]) -> None:
    for name, known in earlier.read_json(_VERSIONS).items():
        file, kept = listing.files.get(name), _root(earlier.path, listing) / name
        if file and name not in done and known == [file.size, file.version] and kept.is_file():
            os.link(kept, root / name)
            done.add(name)


def _check_room(url: Url, needed: int, root: Path) -> None:
    if needed > (free := shutil.disk_usage(root).free):
        raise InputError(
            f'"{url}" has {needed:,} bytes to download, and the store\'s disk has {free:,} free. '
            "Prune the store with `tinykiln cache`, or set TINYKILN_HOME to a larger disk."
        )


def _get(url: Url, listing: Listing, names: list[str], root: Path, done: set[str]) -> None:
    site = Site(url, listing.is_folder)

    def get(name: str) -> None:
        with explaining("download", Url(site.address(name))):
            site.files.get_file(site.address(name), str(root / name))
        if listing.files[name].size not in (None, (root / name).stat().st_size):
            _check_unchanged(url, listing)
            raise TransientError(f'Only a part of "{name}" at "{url}" arrived. Run again.')
        done.add(name)

    pool = ThreadPoolExecutor(CONNECTIONS)
    try:
        for _ in track(f"Downloading {listing.name}", pool.map(get, names), len(names)):
            pass
    finally:
        pool.shutdown(cancel_futures=True)


def _check_unchanged(url: Url, listing: Listing) -> None:
    beside = () if listing.is_folder else list(listing.files)[1:]
    if list_files(url, beside) != listing:
        raise StaleInputError(
            f'"{url}" changed while it was being downloaded. Run again once it is complete.'
        )
