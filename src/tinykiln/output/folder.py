"""Checking and replacing an output folder.

The work happens in a hidden folder beside it, whose entries tell a later run what a killed one
left: `draft` is unfinished, `spare` and `old` are complete folders, `trash` is being deleted.
"""

import os
import shutil
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from tinykiln.base.errors import CheckError, InputError
from tinykiln.output import history, strays
from tinykiln.output.archive import archive_path, check_archive, is_ours, write_archive
from tinykiln.output.integrity import check_files
from tinykiln.output.manifest import FORMAT_VERSION, MANIFEST, RUN, Stage, as_json, read_manifest
from tinykiln.output.swap import exchange
from tinykiln.store import Artifact, StaleInputError, current_store
from tinykiln.store.digests import file_digest, files_under
from tinykiln.store.locks import Lock


def check_replaceable(
    out: Path, flow: str, *, inputs: Iterable[Path] = (), archive: bool = False
) -> None:
    """Raise `InputError` unless `flow` may write `out`. `inputs` are the files the run reads."""
    out = out.resolve()
    _check_place(out)
    if _workroom(out).exists():
        with _working_on(out):
            pass
    if archive:
        check_archive(out)
    ours = _check_owner(out, flow)
    for path in map(Path.resolve, inputs):
        if out.is_relative_to(path):
            raise InputError(
                f'The output folder "{out}" lies in the input "{path}", so each run would change '
                "its own input. Choose another folder with --out."
            )
        if path.is_relative_to(out):
            inside = path.relative_to(out)
            if any(Path(name).is_relative_to(inside) for name in ours):
                raise InputError(
                    f'The input "{path}" is one of the files that this run would replace. '
                    "Copy it elsewhere, or choose another folder with --out."
                )


def publish_folder(
    out: Path,
    flow: str,
    contents: Mapping[str, Artifact | Path],
    *,
    facts: Mapping[str, Any],
    stages: Sequence[Stage],
    archive: bool = False,
    kept: int = 0,
    last_check: Callable[[], None] = lambda: None,
) -> None:
    """Make `out` hold copies of `contents`, a manifest and run.json.

    `contents` maps relative paths to files or whole folders; "." is `out` itself. `facts` go into
    the manifest and must hold `versions`. What the user added to `out` stays there, and files that
    they edited are set aside with a warning. The history is to hold `kept` earlier folders.
    `last_check` may raise to leave `out` as it is.
    """
    out = out.resolve()
    _check_place(out)
    files = _gather(contents)
    digests = {name: file_digest(path) for name, path in files.items()}
    _check_intact(contents.values())
    manifest = as_json({"format_version": FORMAT_VERSION, "flow": flow, **facts, "files": digests})
    run = as_json({"stages": [stage.model_dump() for stage in stages]})
    with _working_on(out) as room:
        _check_owner(out, flow)
        unchanged = _holds(out, manifest, digests)
        draft = room / "draft"
        draft.mkdir()
        _write(draft / RUN, run)
        if not unchanged:
            _write(draft / MANIFEST, manifest)
            for name, path in files.items():
                _copy(path, draft / name, digests[name])
        if archive:
            check_archive(out)
            write_archive(out if unchanged else draft, [MANIFEST, *files], room / "zip")
        last_check()
        if unchanged:
            (draft / RUN).replace(out / RUN)
        else:
            if kept:
                history.keep_standing(out, room)
                history.keep(draft, out, room)
            _swap_in(draft, out)
        if archive:
            (room / "zip").replace(archive_path(out))
        if kept:
            history.trim(out, kept, room)


def restore_folder(out: Path, wanted: str) -> None:
    """Put a bundle of its history back, as a publish would. The one that it replaces is kept."""
    _check_place(out)
    with _working_on(out) as room:
        _check_owner(out, "build")
        entry, draft = history.find(out, wanted), room / "draft"
        try:
            files = check_files(entry.path)["files"]
        except CheckError as error:
            raise CheckError(f"Nothing was restored. {error}") from None
        for name in (MANIFEST, *files, *[RUN] * (entry.path / RUN).exists()):
            _copy(entry.path / name, draft / name, file_digest(entry.path / name))
        if has_archive := is_ours(archive_path(out)):
            write_archive(draft, [MANIFEST, *files], room / "zip")
        history.keep_standing(out, room)
        history.keep(draft, out, room)
        _swap_in(draft, out)
        if has_archive:
            (room / "zip").replace(archive_path(out))


def archive_folder(out: Path, path: Path) -> None:
    """Write the zip of what `out` holds now, with no other run replacing it meanwhile."""
    with _working_on(out.resolve()):
        write_archive(out, [MANIFEST, *check_files(out)["files"]], path)


def discard_folder(out: Path, flow: str) -> None:
    """Remove `out` if `flow` wrote it and it holds nothing of the user's."""
    if not out.exists():
        return
    with _working_on(out) as room:
        if (read_manifest(out) or {}).get("flow") == flow and not strays.find(out):
            out.rename(room / "trash")


def _check_place(out: Path) -> None:
    choose = "Choose another folder with --out"
    if out.exists() and not out.is_dir():
        raise InputError(f'The output folder "{out}" is a file. {choose}.')
    if Path.cwd().is_relative_to(out) or os.path.ismount(out):
        raise InputError(
            f'The output folder is replaced as a whole, and "{out}" cannot be: it is a mount point '
            f'or holds the working directory. {choose}, such as "{out / "bundle"}".'
        )
    store = current_store().root.resolve()
    if out.is_relative_to(store) or store.is_relative_to(out):
        raise InputError(f'The output folder "{out}" overlaps the store "{store}". {choose}.')
    parent = next(folder for folder in out.parents if folder.exists())
    if not (parent.is_dir() and os.access(parent, os.W_OK | os.X_OK)):
        raise InputError(f'Cannot write "{out}": "{parent}" is no writable folder. {choose}.')


def _check_owner(out: Path, flow: str) -> list[str]:
    """The files that `flow` wrote in `out`."""
    if not out.exists() or not any(out.iterdir()):
        return []
    manifest = read_manifest(out)
    if manifest is None:
        reason = f"is not empty and has no readable {MANIFEST} of tinykiln's"
    elif manifest.get("flow") != flow:
        reason = f"was written by `{manifest.get('flow')}`, not by `{flow}`"
    else:
        return list(manifest["files"])
    raise InputError(f'"{out}" {reason}. Choose another folder with --out, or remove this one.')


def _gather(contents: Mapping[str, Artifact | Path]) -> dict[str, Path]:
    files: dict[str, Path] = {}
    for place, content in contents.items():
        root = content.path if isinstance(content, Artifact) else content
        if not root.exists():
            raise _damaged()
        for inner, path in files_under(root) if root.is_dir() else [("", root)]:
            name = Path(place, inner)
            taken = (MANIFEST, RUN)
            if name.is_absolute() or ".." in name.parts or str(name) in taken or str(name) in files:
                raise ValueError(f'"{name}" is no free name inside the output folder')
            files[str(name)] = path
    return dict(sorted(files.items()))


def _check_intact(contents: Iterable[Artifact | Path]) -> None:
    store = current_store()
    paths = [each.path if isinstance(each, Artifact) else each for each in contents]
    inside = [path for path in paths if path.is_relative_to(store.objects)]
    digests = {path.relative_to(store.objects).parts[0] for path in inside}
    if not all(store.has(Artifact(digest=digest)) for digest in digests):
        raise _damaged()


def _damaged() -> StaleInputError:
    return StaleInputError("The store was damaged during the run. Run again to repair it.")


def _holds(out: Path, manifest: bytes, digests: Mapping[str, str]) -> bool:
    try:
        return (out / MANIFEST).read_bytes() == manifest and all(
            (out / name).is_file() and file_digest(out / name) == digest
            for name, digest in digests.items()
        )
    except OSError:
        return False


def _write(path: Path, content: bytes) -> None:
    with path.open("wb") as file:
        file.write(content)
        file.flush()
        os.fsync(file.fileno())


def _copy(source: Path, target: Path, digest: str) -> None:
    target.parent.mkdir(parents=True, exist_ok=True)
    shutil.copyfile(source, target)
    if source.stat().st_mode & 0o100:
        target.chmod(0o755)
    with target.open("rb") as file:
        os.fsync(file.fileno())
    if file_digest(target) != digest:
        raise _damaged()


def _swap_in(draft: Path, out: Path) -> None:
    if not out.exists():
        draft.rename(out)
        return
    strays.carry_over(out, draft)
    shutil.copymode(out, draft)
    spare = draft.rename(draft.with_name("spare"))
    if not exchange(spare, out):
        out.rename(draft.with_name("old"))
        spare.rename(out)


def _workroom(out: Path) -> Path:
    return out.with_name(f".{out.name}.tinykiln")


@contextmanager
def _working_on(out: Path) -> Iterator[Path]:
    """Hold `out` against other runs, and give an empty folder beside it."""
    out.parent.mkdir(parents=True, exist_ok=True)
    room = _workroom(out)
    with Lock(room.with_name(f"{room.name}-lock")):
        _tidy(out)
        room.mkdir()
        try:
            yield room
        finally:
            _tidy(out)


def _tidy(out: Path) -> None:
    """Finish a replacement from wherever it stopped, and remove the workroom."""
    room = _workroom(out)
    if not room.exists():
        return
    if (room / "old").exists() and (room / "spare").exists() and not out.exists():
        (room / "spare").rename(out)
    for retired in (room / "spare", room / "old"):
        if retired.exists():
            strays.set_aside(retired, out)
            shutil.rmtree(room / "trash", ignore_errors=True)
            retired.rename(room / "trash")
    shutil.rmtree(room)
