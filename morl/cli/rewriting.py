"""From the options of `morl rewrite` to a rewriter."""

from argparse import Namespace
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from morl import data
from morl.data import DataSpec
from morl.errors import MorlError
from morl.recipe.reading import load_recipe
from morl.settings.methods import Prompting, Rerank
from morl.settings.sections import Decoding
from rewards.metrics.preservation import details


def rewrite(arguments: Namespace) -> None:
    given = {name: value for name, value in vars(arguments).items() if value is not None}
    try:
        decoding, prompting = _decoding(given), _prompting(given)
        columns = {"source": arguments.column} if arguments.column else {}
        source = DataSpec(path=arguments.input, columns=columns, encoding=arguments.encoding or "utf-8-sig")
    except ValidationError as error:
        problem = error.errors()[0]
        raise MorlError(f"--{next(iter(problem['loc']), 'input')}: {problem['msg']}") from error
    if not Path(arguments.input).expanduser().exists():
        raise MorlError(f"--input {arguments.input}: no such file")
    count = given.get("candidates", 1)
    if count == 1 and (arguments.reward or arguments.fluency):
        raise MorlError("--reward and --fluency rank candidates: give --candidates 2 or more")
    if arguments.reward and arguments.fluency:
        raise MorlError("--reward ranks as its recipe says, so set rerank.fluency there")
    if count > 1 and not (arguments.reward or prompting):
        raise MorlError("--candidates needs something to rank by: --reward RECIPE, or --from and --to")
    like = [row.source for row in data.read(arguments.like)] if arguments.like else []
    recipe = load_recipe(arguments.reward) if arguments.reward else None

    from morl.cli import rewrite_files as stage
    from morl.data.example import evenly
    from morl.methods.ranking import Rewriter, paper_reward
    from morl.policy import Policy, template
    from morl.policy.prompting import Prompter
    from morl.train import processes

    processes.start()
    reward = paper_reward(Rerank(fluency=bool(arguments.fluency))) if count > 1 and not recipe else None
    if recipe:
        from morl.pipeline import rerank
        from morl.pipeline import stages as pipeline

        if not rerank.by_paper(recipe):
            pipeline.prepare_reward(recipe)
        reward = rerank.reward_for(recipe)
    prompter, trust = Prompter(prompting) if prompting else None, arguments.trust_remote_code
    if prompter:
        policy = prompter.load(arguments.policy, trust)
    else:
        policy = Policy.load(arguments.policy, arguments.template, trust_remote_code=trust)
    if arguments.preserve:
        policy.accepts = lambda source, text: sorted(details(source)) == sorted(details(text))
    if like and "examples" not in template.columns(policy.codec.template):
        raise MorlError(
            f"--like needs a policy whose template names {{examples}}, and this has {policy.codec.template!r}"
        )
    fixed = {"examples": template.shown(evenly(like, template.EXAMPLES))} if like else {}
    stage.run(Rewriter(policy, decoding, prompter, reward, count, fixed), source, arguments.output)


def _decoding(given: dict[str, Any]) -> Decoding:
    implied = {method for option, method in {"beams": "beam", "temperature": "sample"}.items() if option in given}
    methods = implied | {given["method"]} if "method" in given else implied
    if len(methods) > 1:
        raise MorlError("--beams is for beam search and --temperature for sampling: choose one method")
    options, count = {name: given[name] for name in Decoding.model_fields if name in given}, given.get("candidates", 1)
    method = next(iter(methods), "beam" if count > 1 else "greedy")
    if count > 1 and (method == "greedy" or options.setdefault("beams", count) < count):
        raise MorlError(f"--candidates {count} needs at least that many --beams, or a --temperature")
    return Decoding(**options | {"method": method})


def _prompting(given: dict[str, Any]) -> Prompting | None:
    options = {name: given[name] for name in Prompting.model_fields if name in given}
    if options.keys() <= {"template"} and "{open}" not in options.get("template", ""):
        return None
    if ("source_style" in options) != ("target_style" in options):
        options.setdefault("form", "vanilla" if "target_style" in options else "negation-v1")
    return Prompting(**options)
