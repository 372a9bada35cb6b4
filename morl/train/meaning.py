"""Adapt `faithfulness` to a task, from its pairs alone."""

import json
import random
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

import rewards
from morl.data import Example
from morl.errors import MorlError
from morl.policy import adapters
from morl.policy.pretrained import opened
from morl.policy.provenance import digest
from morl.settings.training import Runtime, Scorer
from morl.train import processes
from morl.train.engine import resolve_precision
from morl.train.faults import Faults, LabelledPair, drops_detail, edited_sentences, labelled_pairs
from morl.train.remarks import Remarks
from morl.train.supervised import Task
from rewards.checkpoint import Checkpoint
from rewards.metric import Pair
from rewards.metrics.faithfulness import Weights, changed_sentences, entailment, entailment_index
from rewards.metrics.style import class_names
from rewards.neural.batching import pad
from rewards.neural.linear import patch_layers
from rewards.words import is_foreign

REFUSED = 0.05  # The share of held-out references to put under 0.5.
LEAST_CAUGHT = 0.6  # The share of made faults to put under it, even if more references must go with them.
ENOUGH_HELD_OUT, MOST_HELD_OUT = 120, 300  # Rows, and references, to set the bias on.
DEV_SHARE = 0.1  # Made examples on which to choose the epoch, for each that is trained on.
SURE = 7.0  # The log-odds that a made label stands for.
FILLERS = 15  # The likeliest words, among which a swapped one is drawn.
HELD_OUT = "held_out.json"
LOOSE_REFERENCES = (
    "Many references seem to change the meaning themselves. A limit that passed them all would catch few faults, "
    "so this scorer refuses some edits such as theirs."
)

# The trained model sees much of what the word counts do, so they weigh less beside it.
ADAPTED = Weights(lost=1, added=1, critical=1.5, dropped=0.5)
# For a task that leaves things out, only what the rewrite does say is checked.
MAY_DROP = ADAPTED._replace(backward=0, lost=0, dropped=0)


class Item(NamedTuple):
    inputs: list[dict[str, list[int]]]
    """The pair of sentences, in each direction that is judged."""
    kept: bool
    target: float
    """The log-odds to learn."""


def check(scorer: Scorer, rows: Sequence[Example]) -> None:
    with opened(scorer.model) as checkpoint:
        _entailed(checkpoint)
        checkpoint.check("ForSequenceClassification")
    if scorer.masked_model:
        with opened(scorer.masked_model) as checkpoint:
            checkpoint.check("ForMaskedLM")
            if checkpoint.tokenizer.mask_token_id is None:
                raise MorlError(f"masked_model: {scorer.masked_model} has no mask token")
    if is_foreign(" ".join(row.source for row in rows[:1000])):
        raise MorlError("the sources do not look like English, and a faithfulness scorer makes its faults in English")
    if not any(changed_sentences(*pair) for pair in _pairs(rows)):
        raise MorlError("every target equals its source, so there are no edits for a faithfulness scorer to learn from")


def task(
    rows: Sequence[Example], dev: Sequence[Example], scorer: Scorer, runtime: Runtime, remarks: Remarks
) -> tuple[nn.Module, Task[Item]]:
    rng, bf16 = random.Random(runtime.seed), resolve_precision(runtime.hardware) == "bf16"

    def frozen(name: str) -> Checkpoint:
        with opened(name) as checkpoint:
            return replace(checkpoint, dtype="bfloat16" if bf16 else "float32", device=str(processes.device()))

    if dev:
        rows, dev = _more_held_out(rows, dev)
    sentences = edited_sentences(_drawn(_pairs(rows), 2 * scorer.examples, rng))
    references = _drawn(_pairs(dev or rows), MOST_HELD_OUT, rng)
    may_drop = drops_detail(sentences)
    faults = Faults(
        sentences, rng, may_drop, partial(_fill, frozen(scorer.masked_model)) if scorer.masked_model else None
    )
    weights = MAY_DROP if may_drop else ADAPTED
    if may_drop:
        remarks.notes.append("The references often leave things out, so this scorer does not count that as a change.")

    with opened(scorer.model) as checkpoint:
        entailed, tokenizer = _entailed(checkpoint), checkpoint.tokenizer
        model = _trainable(patch_layers(checkpoint.load("ForSequenceClassification")), scorer)
    window = checkpoint.window(model)
    shares = torch.tensor([share for _, share in weights.directions("", "")], dtype=torch.float32)

    def items(made: list[LabelledPair]) -> list[Item]:
        if not made:
            return []
        # Labels made without looking are often wrong, so each only moves the start's own opinion halfway.
        before = entailment(frozen(scorer.model), entailed, weights, [pair[:2] for pair in made])
        found = []
        for (source, rewrite, kept), start in zip(made, before, strict=True):
            inputs = [_encode(checkpoint, *pair) for pair, _ in weights.directions(source, rewrite)]
            found.append(Item(inputs, kept, (start + (SURE if kept else -SURE)) / 2))
        return [item for item in found if _width(item) <= window]

    def losses(module: nn.Module, batch: list[Item]) -> dict[str, Tensor]:
        features, device = [features for item in batch for features in item.inputs], processes.device()
        ids, mask = pad([row["input_ids"] for row in features], model.config.pad_token_id, device)
        others = {n: pad([row[n] for row in features], 0, device)[0] for n in features[0] if n != "input_ids"}
        logits = module(input_ids=ids, attention_mask=mask, **others).logits.float()
        rest = torch.cat([logits[:, :entailed], logits[:, entailed + 1 :]], 1).logsumexp(1)
        log_odds = (logits[:, entailed] - rest).view(len(batch), -1) @ shares.to(device)
        kept = torch.tensor([item.kept for item in batch], device=device)
        targets = torch.tensor([item.target for item in batch], dtype=torch.float32, device=device).sigmoid()
        loss = nn.functional.binary_cross_entropy_with_logits(log_odds, targets, reduction="sum")
        return {"loss": loss, "accuracy": ((log_odds > 0) == kept).sum()}

    made = labelled_pairs(sentences, faults, scorer.examples)
    held = labelled_pairs(edited_sentences(references), faults, max(100, int(DEV_SHARE * scorer.examples)))
    if not (trained := items(made)):
        raise MorlError(f"no training row has an edited sentence that fits the model's {window} tokens")
    if len(trained) < len(made):
        remarks.warn(f"{len(made) - len(trained):,} of {len(made):,} examples are too long and are left out.")
    if not dev:
        remarks.warn("The bias is set on training rows, so fewer than 95% of new references may pass.")
    notes, warnings = len(remarks.notes), len(remarks.warnings)

    def save(target: Path) -> None:
        model.config.faithfulness = weights._asdict()
        model.save_pretrained(target, state_dict=adapters.merged_weights(model))
        tokenizer.save_pretrained(target)
        passed, caught = _calibrate(target, references, [pair[:2] for pair in held if not pair.kept])
        note = f"At 0.5, {passed:.0%} of {len(references):,} {'held-out' if dev else 'training'} references pass"
        # A better epoch replaces what was said of an earlier one.
        remarks.notes[notes:] = [f"{note}, and {caught:.0%} of the faults made in them are caught."]
        remarks.warnings[warnings:] = [LOOSE_REFERENCES] if passed < 1 - 3 * REFUSED else []

    return model, Task[Item](
        [(trained, scorer.epochs)],
        items(held) if dev else [],
        losses,
        targets=lambda item: 1,
        size=lambda item: len(item.inputs) * _width(item),
        padded=True,
        save=save,
    )


def _more_held_out(rows: Sequence[Example], dev: Sequence[Example]) -> tuple[list[Example], list[Example]]:
    """Among a few dozen rows, one odd reference would decide the bias. So up to a fifth of the others join them."""
    sources = sorted({row.source for row in rows}, key=digest)
    held = set(sources[: max(0, min(ENOUGH_HELD_OUT - len(dev), len(sources) // 5))])
    return [row for row in rows if row.source not in held], [*dev, *(row for row in rows if row.source in held)]


def _calibrate(folder: Path, references: list[Pair], faulty: list[Pair]) -> tuple[float, float]:
    """Move a saved scorer's bias so that references pass and faults fail. Returns the share of each that does."""
    metric = rewards.load("faithfulness", model=str(folder))
    sources, completions = map(list, zip(*references, *faulty, strict=True))
    values = np.clip(metric(sources=sources, completions=completions), 1e-12, 1 - 1e-12)
    good, bad = np.split(np.log(values / (1 - values)), [len(references)])
    # No bias changes the score of a copy, a blank or a sentence in another language.
    movable = np.abs(good) < 27
    # Weibull's is the quantile that new rows fall under as often as it says, however few rows it is taken from.
    limit = float(np.quantile(good[movable], REFUSED, method="weibull")) - 0.01 if movable.any() else 0.0
    limit = max(limit, float(np.quantile(bad, LEAST_CAUGHT)) + 0.01) if len(bad) else limit
    config = json.loads((folder / "config.json").read_text(encoding="utf-8"))
    config["faithfulness"]["bias"] -= limit
    (folder / "config.json").write_text(json.dumps(config, indent=2), encoding="utf-8")
    passed, caught = float(np.mean(good >= limit)), float((bad < limit).sum() / max(len(bad), 1))
    report = {"references": len(good), "passed": passed, "faults": len(bad), "caught": caught}
    (folder / HELD_OUT).write_text(json.dumps(report, indent=2), encoding="utf-8")
    return passed, caught


@torch.inference_mode()
def _fill(checkpoint: Checkpoint, before: str, after: str) -> list[str]:
    """A masked language model's likeliest words for a gap."""
    model, tokenizer = checkpoint.weights("ForMaskedLM"), checkpoint.tokenizer
    text = checkpoint.defuse(before) + tokenizer.mask_token + checkpoint.defuse(after)
    ids = checkpoint.encode([text], split_special_tokens=False, return_tensors="pt").input_ids.to(model.device)
    if ids.shape[1] > checkpoint.window(model):
        return []
    best = model(input_ids=ids).logits[ids == tokenizer.mask_token_id][0].topk(FILLERS).indices
    return [word for number in best.tolist() if (word := tokenizer.decode([number]).strip()).isalpha()]


def _trainable(model: Any, scorer: Scorer) -> Any:
    model.get_input_embeddings().requires_grad_(not scorer.freeze_embeddings)
    if scorer.lora:
        adapters.inject(model.base_model, scorer.lora)
    # On a CPU, drawing the masks takes much of a step.
    for layer in model.modules():
        if isinstance(layer, nn.Dropout):
            layer.p = 0
    return model


def _entailed(checkpoint: Checkpoint) -> int:
    return entailment_index(class_names(checkpoint), "entailment", checkpoint.name)


def _encode(checkpoint: Checkpoint, premise: str, hypothesis: str) -> dict[str, list[int]]:
    columns = checkpoint.encode([premise], [hypothesis])
    return {name: columns[name][0] for name in ("input_ids", "token_type_ids") if name in columns}


def _width(item: Item) -> int:
    return max(len(features["input_ids"]) for features in item.inputs)


def _pairs(rows: Sequence[Example]) -> list[Pair]:
    return [(row.source, reference) for row in rows for reference in row.references]


def _drawn(pairs: list[Pair], most: int, rng: random.Random) -> list[Pair]:
    return rng.sample(pairs, min(most, len(pairs)))
