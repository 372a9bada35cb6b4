"""What decides a reward's values, so that work is reused only while its reward computes the same thing."""

from collections.abc import Collection, Iterator, Sequence
from pathlib import Path
from typing import Any

from morl.data.example import Example, evenly
from morl.policy.codec import Codec
from morl.policy.scoring import measure_texts
from morl.storage.fingerprints import fingerprint, paths_in
from rewards import Reward, Term

PROBED_ROWS = 8


def reward_identity(
    reward: Reward | None, rows: Sequence[Example], codec: Codec | None, adaptive: Collection[str] = ()
) -> dict[str, Any]:
    """Each term's settings, its models by their content, and for a user's function its code and its scores on `rows`.

    Scoring those also shows a broken function before any training. PPO finds the weights of the `adaptive` limits.
    """
    identity = {}
    for name, term in reward.terms.items() if reward else ():
        metric = term.metric
        mine = {"metric": metric.name if metric.model else metric.signature, **metric.options}
        mine |= {"weight": term.weight if term.weight_given or name not in adaptive else None}
        mine |= {"at_least": term.at_least, "at_most": term.at_most, "gate": term.gate or None}
        mine |= {"model": fingerprint(metric.model)} if metric.model else {}
        mine |= {"other_models": " ".join(map(fingerprint, metric.other_models)) or None}
        if not metric.kind:
            mine["scores"] = _scores(name, term, rows, codec)
            mine["fingerprint"] = metric.fingerprint() if metric.fingerprint else None
        identity[name] = mine
    return identity


def reward_inputs(reward: Reward | None) -> Iterator[Path]:
    for term in reward.terms.values() if reward else ():
        yield from paths_in([term.metric.model, term.metric.other_models, term.metric.options])


def _scores(name: str, term: Term, rows: Sequence[Example], codec: Codec | None) -> list[float] | None:
    """On some sources, their references and their first halves. None if a second call gives other scores."""
    probes = [
        (row, text)
        for row in evenly(rows, PROBED_ROWS if rows else 0)
        for text in (row.source, *row.references[:1], row.source[: len(row.source) // 2].strip())
        if text.strip()
    ]
    if not probes:
        return None
    examples, texts = zip(*probes, strict=True)
    first, second = (
        measure_texts(Reward({name: Term(term.metric, term.weight)}), codec, examples, texts)[name] for _ in range(2)
    )
    return first if first == second else None
