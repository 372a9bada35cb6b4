"""Pairs that teach a policy to take its style from examples, after "Bubble up"."""

import re
from collections import defaultdict
from random import Random

import rewards
from morl import data
from morl.data import Example
from morl.data.example import groups
from morl.errors import MorlError
from morl.methods import writing
from morl.policy.template import EXAMPLES, shown
from morl.recipe.schema import Recipe
from morl.settings.styles import Styles
from morl.storage.fingerprints import fingerprint
from morl.storage.writing import remove, write_rows
from morl.train import processes
from morl.train.folders import StageFolder
from rewards.errors import suggest

NEUTRAL = "Here is some text: {open}{source}{close} Here is a rewrite of the text, which is more neutral: {open}"
_UNUSABLE = re.compile(r"https?://|\bwww\.|\[(?:removed|deleted)\]", re.IGNORECASE)


def _settings(recipe: Recipe) -> Styles:
    assert recipe.styles
    return recipe.styles


def folder(recipe: Recipe) -> StageFolder:
    settings = _settings(recipe)
    models = {"language_model": fingerprint(settings.language_model)}
    writer = {"neutralise": settings.neutralise and writing.identity(settings.neutralise)}
    return StageFolder(recipe.output_dir / "styles", {"seed": recipe.seed, "styles": dict(settings) | models | writer})


def check(recipe: Recipe) -> None:
    settings = _settings(recipe)
    texts = _texts(settings)
    for style in settings.held_out:
        if style not in texts:
            raise MorlError(
                f"styles.held_out: {style!r} is not among the labels, {list(texts)}.{suggest(style, texts)}"
            )
    if not texts.keys() - settings.held_out:
        raise MorlError("styles.held_out leaves no style to train on")
    rewards.load("perplexity", model=settings.language_model).check()
    if settings.neutralise:
        writing.check(settings.neutralise)


def _texts(settings: Styles) -> dict[str, list[Example]]:
    """The distinct, usable texts of each style."""
    (least, most), found = settings.words, defaultdict[str, dict[str, Example]](dict)
    for row in data.stream(settings.data, needs=["label"] if settings.neutralise else ["label", "neutral"]):
        texts = found[str(row.columns["label"])]
        if least <= len(row.source.split()) <= most and not _UNUSABLE.search(row.source):
            texts.setdefault(row.source, row)
    for style, texts in found.items():
        if (count := min(len(texts), settings.keep)) <= EXAMPLES:
            raise MorlError(
                f"styles: {style!r} has {count} texts to keep, of {least} to {most} words, and needs {EXAMPLES + 1}"
            )
    return {style: list(texts.values()) for style, texts in found.items()}


def run(recipe: Recipe, overwrite: bool = False) -> None:
    settings, stage = _settings(recipe), folder(recipe)
    if not processes.on_main(lambda: stage.claim(overwrite)):
        return
    perplexity = rewards.load("perplexity", model=settings.language_model)
    marked, rest = list[Example](), list[Example]()
    for rows in _texts(settings).values():
        values = processes.sharded(lambda texts: perplexity(completions=texts), [row.source for row in rows])
        ranked = [rows[index] for index in sorted(range(len(rows)), key=values.__getitem__, reverse=True)]
        marked, rest = marked + ranked[: settings.keep], rest + ranked[settings.keep :]
    if settings.neutralise:
        sources = writing.write(settings.neutralise, NEUTRAL, marked, recipe.output_dir / "cache")
        faults = [writing.fault(row.source, source) for row, source in zip(marked, sources, strict=True)]
        summary = writing.tally(faults, "neutral versions")
    else:
        sources, faults, summary = [str(row.columns["neutral"]) for row in marked], [None] * len(marked), ""
    random, pairs = Random(recipe.seed), defaultdict[str, list[dict[str, str]]](list)
    for style, indices in groups(marked, "label").items():
        for index in indices.tolist():
            others = [indices[place] for place in random.sample(range(len(indices)), EXAMPLES + 1)]
            examples = shown([marked[other].source for other in others if other != index][:EXAMPLES])
            pair = {"source": sources[index], "target": marked[index].source, "style": style, "examples": examples}
            usable = not faults[index] and bool(sources[index].strip())
            pairs["test" if style in settings.held_out else "train"] += [pair] * usable

    def publish() -> None:
        texts = {"marked": marked, "rest": rest}
        files = pairs | {name: [{"text": r.source, "label": r.columns["label"]} for r in texts[name]] for name in texts}
        for name, rows in files.items():
            write_rows(stage.work / f"{name}.jsonl", rows)
        stage.publish(stage.work, 1, summary)
        remove(stage.work)

    processes.on_main(publish)
