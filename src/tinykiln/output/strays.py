"""Files in an output folder that tinykiln did not write, or that were edited since."""

import filecmp
import itertools
import os
import shutil
from collections.abc import Iterator
from pathlib import Path

from tinykiln.base.notices import warn
from tinykiln.output.manifest import MANIFEST, RUN, read_manifest
from tinykiln.store.digests import file_digest


def carry_over(old: Path, new: Path) -> None:
    """Give `new` what the user added to `old`, wherever the name is free. `old` is unchanged."""
    ours = _listed(old)
    for name in find(old):
        source, target = old / name, new / name
        if name in ours or os.path.lexists(target):
            continue
        try:
            target.parent.mkdir(parents=True, exist_ok=True)
        except (FileExistsError, NotADirectoryError):
            continue
        if source.is_dir() and not source.is_symlink():
            target.mkdir()
            continue
        try:
            os.link(source, target, follow_symlinks=False)
        except OSError:
            shutil.copy2(source, target, follow_symlinks=False)


def set_aside(old: Path, out: Path) -> None:
    """Before `old` is deleted, move the user's files that `out` lacks to a folder beside it."""
    names = [name for name in find(old) if not _same(old / name, out / name)]
    if not names:
        return
    candidates = (out.with_name(f"{out.name}.kept-{number}") for number in itertools.count(1))
    kept = next(folder for folder in candidates if not os.path.lexists(folder))
    for name in names:
        (kept / name).parent.mkdir(parents=True, exist_ok=True)
        (old / name).rename(kept / name)
    shown = ", ".join(names[:5]) + (f" and {len(names) - 5} more" if len(names) > 5 else "")
    warn(
        f'Files in "{out.name}" had been edited and are now replaced: {shown}. '
        f'The edited ones are in "{kept.name}", beside it.'
    )


def _listed(folder: Path) -> dict[str, str]:
    return dict((read_manifest(folder) or {}).get("files", {}))


def find(folder: Path) -> list[str]:
    """The relative names of all in `folder` that its manifest does not vouch for."""
    ours = _listed(folder)
    our_folders = {parent.as_posix() for name in ours for parent in Path(name).parents}

    def is_ours(name: str) -> bool:
        path = folder / name
        if path.is_symlink():
            return False
        if path.is_dir():
            return name in our_folders
        return name in (MANIFEST, RUN) or (
            name in ours and path.is_file() and file_digest(path) == ours[name]
        )

    names = (path.relative_to(folder).as_posix() for path in _leaves(folder))
    return [name for name in names if not is_ours(name)]


def _leaves(folder: Path) -> Iterator[Path]:
    """Files, links and empty folders. Links are never followed."""
    for path in sorted(folder.iterdir()):
        if path.is_dir() and not path.is_symlink() and any(path.iterdir()):
            yield from _leaves(path)
        else:
            yield path


def _same(old: Path, new: Path) -> bool:
    if not os.path.lexists(new):
        return False
    if os.path.samestat(old.lstat(), new.lstat()):
        return True
    if old.is_symlink() or new.is_symlink():
        return old.is_symlink() and new.is_symlink() and old.readlink() == new.readlink()
    return new.is_dir() if old.is_dir() else filecmp.cmp(old, new, shallow=False)
