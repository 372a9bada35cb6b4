"""Pairs that teach a policy to take its style from examples, after "Bubble up"."""

import re
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from random import Random
from tempfile import TemporaryDirectory

import rewards
from morl import data
from morl.data import Example
from morl.data.example import groups
from morl.errors import MorlError
from morl.methods import writing
from morl.policy.template import EXAMPLES, shown
from morl.settings.styles import Styles
from morl.settings.training import Runtime
from morl.storage.fingerprints import fingerprint, paths_in
from morl.storage.writing import write_rows
from morl.train import processes
from morl.train.folders import StageFolder
from morl.train.remarks import Remarks
from rewards.errors import suggest

NEUTRAL = "Here is some text: {open}{source}{close} Here is a rewrite of the text, which is more neutral: {open}"
_UNUSABLE = re.compile(r"https?://|\bwww\.|\[(?:removed|deleted)\]", re.IGNORECASE)


@dataclass
class StylesJob:
    settings: Styles
    runtime: Runtime
    output_dir: Path
    cache: Path

    def check(self) -> None:
        settings, texts = self.settings, _texts(self.settings)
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

    def inputs(self) -> Iterable[Path]:
        return paths_in(self.settings)

    def folder(self) -> StageFolder:
        settings = dict(self.settings) | {"language_model": fingerprint(self.settings.language_model)}
        settings["neutralise"] = self.settings.neutralise and writing.identity(self.settings.neutralise)
        return StageFolder(self.output_dir, {"seed": self.runtime.seed, "styles": settings}, self.inputs())

    def train(self, folder: StageFolder) -> None:
        files, summary = _make_files(self.settings, self.runtime.seed, self.cache)

        def publish() -> None:
            with TemporaryDirectory() as export:
                for name, rows in files.items():
                    write_rows(Path(export, f"{name}.jsonl"), rows)
                folder.publish(Path(export), 1, Remarks([summary] if summary else []))

        processes.on_main(publish)


def _texts(settings: Styles) -> dict[str, list[Example]]:
    """The distinct, usable texts of each style."""
    (least, most), found = settings.words, defaultdict[str, dict[str, Example]](dict)
    for row in data.stream(settings.data, needs=["label"] if settings.neutralise else ["label", "neutral"], texts=True):
        texts = found[str(row.columns["label"])]
        if least <= len(row.source.split()) <= most and not _UNUSABLE.search(row.source):
            texts.setdefault(row.source, row)
    for style, texts in found.items():
        if (count := min(len(texts), settings.keep)) <= EXAMPLES:
            raise MorlError(
                f"styles: {style!r} has {count} texts to keep, of {least} to {most} words, and needs {EXAMPLES + 1}"
            )
    return {style: list(texts.values()) for style, texts in found.items()}


def _make_files(settings: Styles, seed: int, cache: Path) -> tuple[dict[str, list[dict[str, str]]], str]:
    """The rows of each file, and a note on the model-written ones that were rejected."""
    perplexity = rewards.load("perplexity", model=settings.language_model)
    marked, rest = list[Example](), list[Example]()
    for rows in _texts(settings).values():
        values = processes.sharded(lambda texts: perplexity(completions=texts), [row.source for row in rows])
        ranked = [rows[index] for index in sorted(range(len(rows)), key=values.__getitem__, reverse=True)]
        marked, rest = marked + ranked[: settings.keep], rest + ranked[settings.keep :]
    if settings.neutralise:
        sources = writing.write(settings.neutralise, NEUTRAL, marked, cache)
        faults = [writing.fault(row.source, source) for row, source in zip(marked, sources, strict=True)]
        summary = writing.tally(faults, "neutral versions")
    else:
        sources, faults, summary = [str(row.columns["neutral"]) for row in marked], [None] * len(marked), ""
    random, pairs = Random(seed), defaultdict[str, list[dict[str, str]]](list)
    for style, indices in groups(marked, "label").items():
        for index in indices.tolist():
            others = [indices[place] for place in random.sample(range(len(indices)), EXAMPLES + 1)]
            examples = shown([marked[other].source for other in others if other != index][:EXAMPLES])
            pair = {"source": sources[index], "target": marked[index].source, "style": style, "examples": examples}
            usable = not faults[index] and bool(sources[index].strip())
            pairs["test" if style in settings.held_out else "train"] += [pair] * usable
    texts = {"marked": marked, "rest": rest}
    return pairs | {
        name: [{"text": r.source, "label": r.columns["label"]} for r in texts[name]] for name in texts
    }, summary
