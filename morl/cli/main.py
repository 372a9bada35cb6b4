"""Parse the command line, and turn errors into one-line messages."""

import argparse
import io
import logging
import os
import sys
import warnings
from importlib.metadata import version
from pathlib import Path
from typing import Any, NoReturn

from pydantic import TypeAdapter

from morl.errors import MorlError
from morl.settings.sections import BatchSize, Tokens, Width

OUT_OF_MEMORY = (
    "out of memory. Lower hardware.micro_batch_tokens (training), hardware.decode_batch_size (PPO's sampling) or "
    "--batch-size (rewrite); or set hardware.activation_checkpointing, lora or deepspeed.offload_optimizer"
)
STAGES = {
    "run": "run every stage of a recipe; finished stages are kept, and stopped ones resume",
    "sft": "fine-tune the policy on pairs",
    "ppo": "optimise the policy's reward, after the stages that this needs",
    "evaluate": "compare policies or outputs on test data",
    "sweep": "run a recipe over its sweep's values and seeds, and compare them",
    "ablate": "leave out each term of the reward in turn, and compare the policies",
}


def add_number(
    to: argparse._ActionsContainer, option: str, least: float, most: float, help: str, **options: Any
) -> None:
    """An option whose bounds are checked at once, and stated in its help. Whole bounds ask for a whole number."""
    span = f"{least:,.10g} to {most:,.10g}"

    def number(text: str) -> float:
        if not least <= (value := type(most)(text)) <= most:
            _fail(f"{option} must be from {span}, but is {text}")
        return value

    options.setdefault("metavar", "N")
    to.add_argument(option, type=number, help=f"{help} ({span})", **options)


def _most(setting: Any) -> int:
    """The upper limit of a setting's type, so that an option and its recipe key agree."""
    return TypeAdapter(setting).json_schema()["maximum"]


def parser() -> argparse.ArgumentParser:
    top = argparse.ArgumentParser(
        prog="morl", description="Metric-oriented reinforcement learning for rewriting models."
    )
    top.add_argument("--version", action="version", version=version("morl-toolkit"))
    commands = top.add_subparsers(dest="command", required=True, metavar="COMMAND")

    def command(name: str, summary: str) -> argparse.ArgumentParser:
        return commands.add_parser(name, help=summary, description=summary)

    def add_recipe(to: argparse.ArgumentParser, optional: bool = False) -> None:
        to.add_argument(
            "recipe", nargs="?" if optional else None, metavar="RECIPE", help="a YAML file or a bundled name"
        )
        to.add_argument("overrides", nargs="*", default=[], metavar="key=value", help="settings, such as ppo.steps=50")

    def add_processes(to: argparse.ArgumentParser) -> None:
        add_number(to, "--processes", 1, 64, "launch N processes on this machine")

    init = command("init", "write a recipe, sample data and an example reward file, to edit")
    init.add_argument("folder", type=Path, metavar="DIR")

    for name, summary in STAGES.items():
        stage = command(name, summary)
        add_recipe(stage, optional=name == "evaluate")
        add_processes(stage)
        stage.add_argument("--dry-run", action="store_true", help="check the recipe and print it resolved")
        stage.add_argument("--overwrite", action="store_true", help="start afresh any stage whose inputs have changed")
        if name == "evaluate":
            stage.add_argument(
                "--data", metavar="FILE", help="test rows; systems may then be given as NAME=DIR or NAME=FILE"
            )
            stage.add_argument("--ratings", metavar="FILE", help="{source, output, rating} rows to check metrics by")

    score = command("score", "show each term of a recipe's reward, for {source, output} rows")
    add_recipe(score)
    score.add_argument("--input", type=Path, required=True, metavar="FILE")
    score.add_argument("--output", type=Path, metavar="FILE", help="also write the scores, as .csv, .jsonl or the like")

    audit = command("audit", "see whether a recipe's reward prefers bad rewrites to the references")
    add_recipe(audit)
    add_number(audit, "--rows", 1, 100_000, "of the dev data; default 128", default=128)

    rewrite = command("rewrite", "rewrite a document or a table with a policy")
    rewrite.add_argument("--policy", required=True, metavar="DIR", help="a folder or a hub name")
    rewrite.add_argument(
        "--input", default="/dev/stdin", metavar="FILE", help="a paragraph a line, or a table (default: stdin)"
    )
    rewrite.add_argument(
        "--output",
        type=Path,
        metavar="FILE",
        help="rows to a .csv, .tsv, .jsonl, .json or .parquet, else plain lines (default: stdout)",
    )
    rewrite.add_argument("--method", choices=["greedy", "beam", "sample"], help="default: greedy")
    add_number(rewrite, "--beams", 1, _most(Width), "search with this many beams")
    add_number(rewrite, "--temperature", 0.001, 100.0, "sample at this temperature", metavar="T")
    add_number(rewrite, "--seed", 0, 2**32 - 1, "for sampling")
    add_number(rewrite, "--max-new-tokens", 1, _most(Tokens), "by default it follows each source's length")
    add_number(rewrite, "--batch-size", 1, _most(BatchSize), "rows decoded together")
    rewrite.add_argument("--template", help="in place of the one saved with the policy")
    rewrite.add_argument("--column", metavar="NAME", help="the table's column to rewrite")
    rewrite.add_argument("--encoding", help="of the input (default: UTF-8)")
    rewrite.add_argument("--trust-remote-code", action="store_true", help="let the model's own Python files run")
    rewrite.add_argument(
        "--check",
        action=argparse.BooleanOptionalAction,
        help="undo edits that change the meaning (default: if the policy was trained under a meaning limit)",
    )
    rewrite.add_argument("--preserve", action="store_true", help="undo changes to numbers, citations and formulas")
    rewrite.add_argument("--like", metavar="FILE", help="texts in the wanted style, for a policy trained on examples")
    add_processes(rewrite)
    prompting = rewrite.add_argument_group("prompting an untrained model")
    prompting.add_argument("--from", dest="source_style", metavar="STYLE", help="such as informal")
    prompting.add_argument("--to", dest="target_style", metavar="STYLE", help="such as formal")
    prompting.add_argument("--examples", metavar="FILE", help="pairs to show first")
    prompting.add_argument("--form", help="contrastive (default), vanilla, negation-v1 or negation-v2")
    prompting.add_argument("--delimiter", help="curly (default), square, round, quotes and six more")
    ranking = rewrite.add_argument_group("keeping the best of several candidates, which a table output lists")
    add_number(ranking, "--candidates", 1, _most(Width), "beams, or with --temperature, samples", metavar="K")
    ranking.add_argument("--reward", metavar="RECIPE", help="rank by this, not by BERTScore and style")
    ranking.add_argument(
        "--fluency", action=argparse.BooleanOptionalAction, help="also rank by probability (default: no)"
    )

    actions = command("corpus", "make a labelled corpus from ratings, or describe a data set").add_subparsers(
        dest="action", required=True
    )
    select = actions.add_parser("select", help="keep the paragraphs of a length that suits rating")
    add_number(select, "--words", 1, 100_000, "default 20 100", nargs=2, default=(20, 100), metavar=("LEAST", "MOST"))
    add_number(select, "--sentences", 1, 10_000, "the least; default 3", default=3)
    label = actions.add_parser("label", help="check the raters, and label texts formal or informal")
    add_number(label, "--seconds", 0, 1e6, "a task must take longer; default 500")
    add_number(label, "--variance", 0, 1e6, "its scores must vary more; default 0.1")
    add_number(label, "--gap", 0, 1e6, "its distances from gold must sum to less; default 6")
    add_number(label, "--threshold", 0, 1e6, "the highest informal score; default 2")
    for action in (select, label, actions.add_parser("stats", help="count paragraphs, sentences, words and edits")):
        action.add_argument("file", type=Path, metavar="FILE")
    for action in (select, label):
        action.add_argument("--output", type=Path, required=True, metavar="FILE", help="a .jsonl, .csv or the like")

    command("metrics", "list the metrics, with their options, range and direction")
    return top


def main() -> NoReturn:
    # The deepspeed launcher adds this argument, and also sets LOCAL_RANK.
    words = [word for word in sys.argv[1:] if not word.startswith("--local_rank")]
    top = parser()
    # argparse stops collecting key=value words at the first option.
    arguments, rest = top.parse_known_args(words)
    if rest and (not hasattr(arguments, "overrides") or any(word.startswith("-") for word in rest)):
        top.error(f"unrecognized arguments: {' '.join(rest)}")
    arguments.overrides = [*getattr(arguments, "overrides", []), *rest]
    _configure()

    from morl.cli import commands
    from rewards.errors import RewardError, first_line

    try:
        commands.dispatch(arguments, words)
    except BrokenPipeError:
        os._exit(141)
    except KeyboardInterrupt:
        _fail("interrupted", 130)
    except Exception as error:
        if os.environ.get("MORL_DEBUG"):
            raise
        if isinstance(error, MemoryError) or any(
            sign in str(error) for sign in ("out of memory", "can't allocate memory")
        ):
            _fail(OUT_OF_MEMORY)
        if isinstance(error, MorlError | RewardError):
            _fail(" ".join(str(error).splitlines()))
        if isinstance(error, OSError):
            _fail(first_line(error))
        raise
    _exit(0)


def _configure() -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8")
    quiet = {"TRANSFORMERS_VERBOSITY": "error", "HF_HUB_VERBOSITY": "error", "HF_HUB_DISABLE_PROGRESS_BARS": "1"}
    for name, value in {"HF_HUB_DISABLE_TELEMETRY": "1", **quiet}.items():
        os.environ.setdefault(name, value)
    # Libraries warn of one another's deprecated calls, which no user can mend.
    warnings.filterwarnings("ignore", category=FutureWarning, module="torch|deepspeed")
    log = logging.getLogger("morl")
    log.addHandler(logging.StreamHandler())
    log.setLevel(logging.INFO if os.environ.get("RANK", "0") == "0" else logging.ERROR)
    log.propagate = False


def _fail(message: str, status: int = 1) -> NoReturn:
    print(f"morl: {message}", file=sys.stderr, flush=True)
    _exit(status)


def _exit(status: int) -> NoReturn:
    if int(os.environ.get("WORLD_SIZE", 1)) > 1:
        # An orderly exit can wait for peers that are waiting for this process, or abort in gloo's threads.
        sys.stdout.flush()
        sys.stderr.flush()
        os._exit(status)
    sys.exit(status)
