"""The check that every command's `--output` passes before any work: it must cost the user nothing."""

import os
from argparse import Namespace
from collections.abc import Iterator
from pathlib import Path

from morl.data.formats import FORMATS, UNREADABLE
from morl.errors import MorlError
from morl.recipe.reading import locate
from morl.recipe.schema import Recipe
from morl.storage import owned
from morl.storage.fingerprints import paths_in
from morl.storage.formats import RECORD
from morl.storage.tables import table_format

# Plain text goes by any name, such as out.hyp, so `rewrite` refuses the names that promise something else.
NOT_TEXT = {
    *UNREADABLE,
    ".xlsm",
    ".arrow",
    ".feather",
    ".pkl",
    ".db",
    ".sqlite",
    ".html",
    ".xml",
    ".yaml",
    ".yml",
    ".py",
}


def check_output(arguments: Namespace, recipe: Recipe | None) -> None:
    """Refuse an output that cannot be written as its name says, or that would replace an input of the job."""
    target: Path | None = arguments.output
    if target:
        real, suffix = Path(os.path.realpath(target)), target.suffix.lower()
        if target.is_dir() or not (target.exists() or real.parent.is_dir()):
            raise MorlError(f"--output {target}: must be a file in a folder that exists")
        if not os.access(target if target.exists() else real.parent, os.W_OK):
            raise MorlError(f"--output {target}: is read-only, or in a folder that is")
        if arguments.command != "rewrite":
            table_format(target)
        elif suffix in NOT_TEXT and suffix != Path(arguments.input).suffix.lower():
            raise MorlError(f"--output {target}: cannot write {suffix}. Use .txt, or one of {', '.join(FORMATS)}")
    # With no `--output`, the shell may have pointed stdout at the input.
    written, shown = (target, f"--output {target}") if target else (Path("/dev/stdout"), "stdout")
    if not written.is_file():
        return
    for path in _inputs(arguments, recipe):
        if any(
            file.is_file() and file.samefile(written)
            for file in (path.rglob("*") if target and path.is_dir() else [path])
        ):
            raise MorlError(f"{shown} is {'in ' * path.is_dir()}{path}, an input of this job, and would be lost")
    for folder in written.resolve().parents if target else ():
        if (folder / RECORD).is_file():
            raise MorlError(f"{shown} is in the trained stage {folder}, and would be lost")


def _inputs(arguments: Namespace, recipe: Recipe | None) -> Iterator[Path]:
    given = {name: value for name, value in vars(arguments).items() if value}
    yield from (
        Path(given[name]).expanduser() for name in ("input", "file", "examples", "like", "policy") if name in given
    )
    if recipe:
        yield locate(given.get("reward") or given["recipe"])
        # A setting such as `suffix: "."` names no folder.
        yield from (path for path in paths_in(dict(recipe) | {"output_dir": None}) if path.name not in ("", ".."))
        yield from (recipe.output_dir / name for name in owned.ledger(recipe.output_dir))
        yield from (record.parent for depth in ("*", "*/*") for record in recipe.output_dir.glob(f"{depth}/{RECORD}"))
