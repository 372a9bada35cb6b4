"""From the options of `morl rewrite` to a rewriter."""

import codecs
import os
import sys
from argparse import Namespace
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stdout
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

from pydantic import ValidationError

from morl import data
from morl.data import DataSpec
from morl.data.example import evenly
from morl.data.formats import format_of
from morl.errors import MorlError
from morl.recipe.schema import Recipe
from morl.settings.methods import Prompting, Rerank
from morl.settings.sections import Decoding
from rewards.metrics.preservation import keeps_details


class Options(NamedTuple):
    source: DataSpec
    decoding: Decoding
    prompting: Prompting | None
    rerank: Rerank


def options_of(arguments: Namespace) -> Options:
    """The options as settings. Any that is out of bounds, or would have no effect, is refused."""
    given = {name: value for name, value in vars(arguments).items() if value is not None}
    try:
        rerank = Rerank(candidates=given.get("candidates", 1), fluency=bool(arguments.fluency))
        options = Options(_source(given), _decoding(given, rerank.candidates), _prompting(given), rerank)
    except ValidationError as error:
        problem = error.errors()[0]
        option = str(next(iter(problem["loc"]), "input")).replace("_", "-")
        raise MorlError(f"--{option}: {problem['msg'].removeprefix('Value error, ')}") from error
    if rerank.candidates == 1 and given.keys() & {"reward", "fluency"}:
        raise MorlError("--reward and --fluency rank candidates: give --candidates 2 or more")
    if given.keys() >= {"reward", "fluency"}:
        raise MorlError("--reward ranks as its recipe says, so set rerank.fluency there")
    if rerank.candidates > 1 and not (arguments.reward or options.prompting):
        raise MorlError("--candidates needs something to rank by: --reward RECIPE, or --from and --to")
    if given.keys() >= {"like", "examples"}:
        raise MorlError("--like and --examples both fill the prompt's examples: give one")
    return options


def rewrite(arguments: Namespace, options: Options, recipe: Recipe | None) -> None:
    like = [row.source for row in data.read(arguments.like, texts=True)] if arguments.like else []
    with _results_only() as stdout:
        from morl.cli import rewrite_files
        from morl.methods.ranking import Rewriter, paper_reward
        from morl.policy import Policy, template
        from morl.policy.prompting import Prompter
        from morl.train import processes

        processes.start()
        count = options.rerank.candidates
        reward = paper_reward(options.rerank) if count > 1 and not recipe else None
        if recipe:
            from morl.pipeline import rerank, stages

            if not rerank.by_paper(recipe):
                stages.prepare_reward(recipe)
            reward = rerank.reward_for(recipe)
        prompter, trust = Prompter(options.prompting) if options.prompting else None, arguments.trust_remote_code
        if prompter:
            policy = prompter.load(arguments.policy, trust)
        else:
            policy = Policy.load(arguments.policy, arguments.template, trust_remote_code=trust)
        if arguments.preserve:
            policy.accepts = keeps_details
        used = {*template.columns(policy.codec.template), *(reward.needs if reward else ())}
        # Each of the forms names the styles in its own way, so only a template can leave one out by mistake.
        styles = {"--from": "source_style", "--to": "target_style"} if arguments.template else {}
        for option, name in {"--like": "examples", **styles}.items():
            if (like if option == "--like" else getattr(arguments, name)) and name not in used:
                raise MorlError(
                    f"{option} needs a template that names {{{name}}}, and this is {policy.codec.template!r}"
                )
        fixed = {"examples": template.shown(evenly(like, template.EXAMPLES))} if like else {}
        rewriter = Rewriter(policy, options.decoding, prompter, reward, count, fixed)
        target = None if arguments.output == Path("/dev/stdout") else arguments.output
        rewrite_files.run(rewriter, options.source, target, stdout, policy.checks(arguments.check))


@contextmanager
def _results_only() -> Iterator[BinaryIO]:
    """The real stdout. Meanwhile, whatever a reward, a library or a subprocess prints goes to stderr."""
    sys.stdout.flush()
    with os.fdopen(os.dup(1), "wb") as stdout, redirect_stdout(sys.stderr):
        os.dup2(2, 1)
        try:
            yield stdout
        finally:
            os.dup2(stdout.fileno(), 1)


def _source(given: dict[str, Any]) -> DataSpec:
    path = Path(given["input"]).expanduser()
    if not path.exists():
        raise MorlError(f"--input {given['input']}: no such file")
    columns = {"source": given["column"]} if "column" in given else {}
    source = DataSpec(path=given["input"], columns=columns, encoding=given.get("encoding", "utf-8-sig"))
    if not path.is_dir() and format_of(str(path), source) == "lines" and columns:
        raise MorlError(f"--column is for a table, and {path} is read as plain text")
    encoding = codecs.lookup(source.encoding).name
    if encoding in ("utf-16", "utf-32") and path.is_file():
        # These codecs read either byte order, but write only this machine's.
        with path.open("rb") as file:
            encoding += "-be" * file.read(4).startswith("\ufeff".encode(f"{encoding}-be"))
    return source.model_copy(update={"encoding": encoding})


def _decoding(given: dict[str, Any], candidates: int) -> Decoding:
    implied = {method for option, method in {"beams": "beam", "temperature": "sample"}.items() if option in given}
    methods = implied | {given["method"]} if "method" in given else implied
    if len(methods) > 1:
        raise MorlError("--beams is for beam search and --temperature for sampling: choose one method")
    options = {name: given[name] for name in Decoding.model_fields if name in given}
    method = next(iter(methods), "beam" if candidates > 1 else "greedy")
    if (
        candidates > 1
        and method != "sample"
        and (method == "greedy" or options.setdefault("beams", candidates) < candidates)
    ):
        raise MorlError(f"--candidates {candidates} needs at least that many --beams, or a --temperature")
    if "seed" in given and method != "sample":
        raise MorlError("--seed is for sampling: give --temperature too, or leave it out")
    return Decoding(**options | {"method": method})


def _prompting(given: dict[str, Any]) -> Prompting | None:
    options = {name: given[name] for name in Prompting.model_fields if name in given}
    written = options.get("template")
    if written and "form" in options:
        raise MorlError("--template takes the place of --form: give one")
    if written and "delimiter" in options and "{open}" not in written and "{close}" not in written:
        raise MorlError("--delimiter needs a --template that names {open} and {close}")
    if options.keys() <= {"template"} and "{open}" not in (written or ""):
        return None
    if not written and ("source_style" in options) != ("target_style" in options):
        options.setdefault("form", "vanilla" if "target_style" in options else "negation-v1")
    return Prompting(**options)
