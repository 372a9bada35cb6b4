"""More pairs from few: reversed, with their sources changed, or made from clean text."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from random import Random

import torch

from morl.data import Example, noise
from morl.errors import MorlError
from morl.policy import Policy
from morl.policy.codec import Codec
from morl.settings.methods import Augment, Operation
from morl.settings.training import SFT
from rewards import RewardError
from rewards.checkpoint import Checkpoint
from rewards.neural.batching import batches, pad

_RULES = {"spelling": noise.spelling, "delete": noise.delete, "split": noise.split, "learner": noise.learner}
LIKELIEST = 20


@dataclass
class Augmentation:
    """What `sft.reverse` and `sft.augment` make of the training pairs."""

    settings: SFT

    def check(self) -> None:
        if self.settings.augment:
            _check(self.settings.augment)

    def __call__(self, pairs: list[Example], synthetic: Sequence[Example], seed: int) -> list[Example]:
        if columns := self.settings.reverse:
            pairs, synthetic = ([*rows, *reversed_pairs(rows, columns)] for rows in (pairs, synthetic))
        more = augmented(pairs, self.settings.augment, seed) if self.settings.augment else []
        return [*pairs, *more, *synthetic]


def _check(settings: Augment) -> None:
    """Name any operation whose model or dictionary is missing."""
    for operation in settings.operations:
        try:
            if operation == "synonym":
                noise.wordnet_files(settings.wordnet)
            elif operation == "back_translation":
                for model, template in zip(settings.translators, settings.translator_templates, strict=True):
                    Codec(model, template)
            elif operation in ("insert", "substitute") and not Checkpoint(settings.masked_model).tokenizer.mask_token:
                raise MorlError(f"{settings.masked_model} is not a masked language model")
        except (MorlError, RewardError, ImportError) as error:
            raise MorlError(f"sft.augment cannot do {operation}: {error}") from error


def reversed_pairs(pairs: Sequence[Example], columns: Sequence[str]) -> list[Example]:
    """From each reference back to its source, with two columns exchanged."""
    one, other = columns
    return [
        Example(text, (pair.source,), {**pair.columns, one: pair.columns[other], other: pair.columns[one]}, pair.origin)
        for pair in pairs
        for text in pair.references
    ]


def augmented(pairs: Sequence[Example], settings: Augment, seed: int) -> list[Example]:
    """The new pairs alone. What one operation makes does not depend on the others."""
    found = []
    for operation in dict.fromkeys(settings.operations):
        randoms = (Random(f"{seed} {operation} {row}") for row in range(len(pairs)))
        drawn = [(pair, r) for pair, r in zip(pairs, randoms, strict=True) if r.random() < settings.probability]
        sources = _apply(operation, [(pair.source, random) for pair, random in drawn], settings)
        for (pair, _), source in zip(drawn, sources, strict=True):
            found += [replace(pair, source=source)] * (source.split() not in ([], pair.source.split()))
    return found


def _apply(operation: Operation, jobs: list[tuple[str, Random]], settings: Augment) -> list[str]:
    if operation == "swap":
        return [noise.swapped(text, settings.rate, random) for text, random in jobs]
    if operation in ("insert", "substitute"):
        return _filled(jobs, operation == "insert", settings)
    if operation == "back_translation":
        texts = [text for text, _ in jobs]
        for model, template in zip(settings.translators, settings.translator_templates, strict=True):
            rewrites = Policy.load(model, template).attempt([Example(text) for text in texts])
            texts = [rewrite.text if rewrite.finished else "" for rewrite in rewrites]
        return texts
    change = (
        partial(noise.synonym, noise.read_wordnet(settings.wordnet)) if operation == "synonym" else _RULES[operation]
    )
    return [noise.changed(text, change, settings.rate, random) for text, random in jobs]


@torch.inference_mode()
def _filled(jobs: list[tuple[str, Random]], insert: bool, settings: Augment) -> list[str]:
    """Put a masked model's word before some words, or in their place. A text too long for it stays as it is."""
    checkpoint = Checkpoint(settings.masked_model)
    model, tokenizer = checkpoint.weights("ForMaskedLM"), checkpoint.tokenizer
    texts, places, ids = [text.split() for text, _ in jobs], [], []
    for words, (_, random) in zip(texts, jobs, strict=True):
        usable = [index for index, word in enumerate(words) if noise.bare(word).isalpha()]
        places.append(sorted(random.sample(usable, min(len(usable), noise.count_for(words, settings.rate)))))
        masked = [checkpoint.defuse(word) for word in words]
        for index in places[-1]:
            masked[index] = f"{tokenizer.mask_token} {masked[index]}" if insert else tokenizer.mask_token
        ids.append(tokenizer(" ".join(masked), verbose=False).input_ids)
    rows = [row for row in range(len(jobs)) if len(ids[row]) <= checkpoint.window(model)]
    for batch in batches([len(ids[row]) for row in rows], model.device):
        tokens, mask = pad([ids[rows[index]] for index in batch], tokenizer.pad_token_id, model.device)
        logits = model(input_ids=tokens, attention_mask=mask).logits[tokens == tokenizer.mask_token_id]
        likeliest = zip(*(part.tolist() for part in logits.softmax(-1).topk(LIKELIEST)), strict=True)
        for row in (rows[index] for index in batch):
            for place, (chances, options) in zip(places[row], likeliest, strict=False):
                old = texts[row][place]
                offers = {tokenizer.decode([one]).strip(): chance for one, chance in zip(options, chances, strict=True)}
                if offers := {
                    word: p for word, p in offers.items() if word.isalpha() and word.lower() != noise.bare(old)
                }:
                    (new,) = jobs[row][1].choices(list(offers), list(offers.values()))
                    texts[row][place] = f"{new} {old}" if insert else " ".join(noise.instead(old, new))
    return [" ".join(words) for words in texts]
