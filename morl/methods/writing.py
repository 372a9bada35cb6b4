"""Have a model write training data."""

import logging
import re
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from morl.data import Example
from morl.errors import MorlError
from morl.policy import Policy, provenance, template
from morl.policy.codec import Codec
from morl.policy.prompting import Prompter
from morl.settings.methods import Prompting
from morl.settings.styles import Lists, Writer
from morl.storage.fingerprints import fingerprint
from morl.storage.writing import write_rows
from morl.train import processes
from morl.train.cache import cached
from rewards.endpoint import Endpoint

log = logging.getLogger(__name__)

DEGREES = ("slightly more", "clearly more", "extremely")
GRADED = (
    "Rewrite the sentence to be {degree} {dimension}. {hint} Keep its meaning, and about its length. "
    "Reply with the new sentence and nothing else.\n\nSentence: {source}"
)
_HEADING = re.compile(
    r"^(?:sure\W+)?(?:here(?: is|['’]s) )?(?:(?:an?|the|new|more \w+|rewritten|revised) )*"
    r"(?:sentence|rewrite|version|text):\s*",
    re.IGNORECASE,
)


def check(writer: Writer) -> None:
    Endpoint(writer.url, writer.model, writer.key_env) if writer.url else Codec(writer.model)


def identity(writer: Writer) -> dict[str, object]:
    return dict(writer) | {"model": writer.model if writer.url else fingerprint(writer.model), "key_env": None}


def write(writer: Writer, usual: str, rows: Sequence[Example], cache: Path) -> list[str]:
    """A reply for each row, or nothing where it was cut off. `usual` is the task's prompt."""
    prompter = Prompter(Prompting(template=writer.template or usual))
    rows = list(map(prompter.fill, rows))
    if writer.url:
        endpoint = Endpoint(
            writer.url, writer.model, writer.key_env, max_tokens=2048, whole_only=True, cache=cache / "replies"
        )
        replies = processes.on_main(
            lambda: endpoint.complete([template.render(prompter.template, row) for row in rows])
        )
        replies = [prompter.rewrite_in(reply, row.source) for reply, row in zip(replies, rows, strict=True)]
    else:
        trained = provenance.read(writer.model).template is not None
        policy = Policy.load(writer.model, writer.template) if trained else prompter.load(writer.model)
        replies = [one.text if one.finished else "" for one in processes.sharded(policy.attempt, rows)]
    return [bare(reply, row.source) for reply, row in zip(replies, rows, strict=True)]


def bare(reply: str, source: str) -> str:
    """Without a heading such as "Rewritten sentence:", or quotation marks, that the model put around it."""
    reply = reply.strip()
    if reply.count(":") > source.count(":"):
        reply = _HEADING.sub("", reply)
    return reply[1:-1] if reply[:1] == reply[-1:] == '"' and reply.count('"') == 2 else reply


def fault(source: str, reply: str) -> str | None:
    """Why a reply is no rewrite of its source, if it is not."""
    before, after = source.lower().split(), reply.lower().split()
    faults = {
        "empty or cut off": not after,
        "more than the text": reply.count("\n") > source.count("\n"),
        "far longer or shorter": not len(before) / 3 <= len(after) <= 2 * len(before) + 8,
        "about something else": not {word for word in before if len(word) > 3} & set(after) and len(before) > 5,
    }
    return next((name for name, found in faults.items() if found), None)


def tally(faults: Sequence[str | None], what: str) -> str:
    """Say how many were rejected, and why."""
    counts = Counter(filter(None, faults))
    reasons = "".join(f"; {count:,} {reason}" for reason, count in counts.most_common())
    summary = f"Rejected {counts.total():,} of {len(faults):,} model-written {what}{reasons}."
    if counts.total() == len(faults):
        raise MorlError(f"{summary} Use a stronger model, or another template")
    log.info(summary)
    return summary


@dataclass
class GradedLists:
    """Has a model write a ranker's lists. They are cached, so that a stopped run resumes on the same ones."""

    settings: Lists
    cache: Path

    def check(self) -> None:
        check(self.settings)

    def identity(self) -> dict[str, object]:
        return identity(self.settings)

    def __call__(self, texts: Sequence[Example]) -> tuple[list[Example], Callable[[Path], None]]:
        key = [[(row.source, row.columns) for row in texts], self.identity()]
        lists, summary = cached(self.cache, key, lambda: list(graded_lists(self.settings, texts, self.cache)))

        def save(target: Path) -> None:
            write_rows(target / "lists.jsonl", ({"ranked": versions} for versions in lists))
            (target / "lists.md").write_text(f"{summary}\n", encoding="utf-8")

        numbered = enumerate(lists, 1)
        return [Example(first, tuple(rest), origin=f"model-written list {n}") for n, (first, *rest) in numbered], save


def graded_lists(settings: Lists, rows: Sequence[Example], cache: Path) -> tuple[list[list[str]], str]:
    """Lists of up to four versions, strongest first, and a note on those rejected. The text itself is the plainest."""
    about = {"dimension": settings.dimension, "hint": settings.hint}
    jobs = [replace(row, columns={**row.columns, **about, "degree": degree}) for row in rows for degree in DEGREES]
    replies, lists, faults = iter(write(settings, GRADED, jobs, cache)), [], []
    for row in rows:
        texts = [row.source]
        for _, reply in zip(DEGREES, replies, strict=False):
            repeated = reply.lower().split() in [text.lower().split() for text in texts]
            faults.append(fault(row.source, reply) or ("the same as a weaker one" if repeated else None))
            texts += [reply] * (faults[-1] is None)
        lists += [texts[::-1]] * (len(texts) > 1)
    return lists, tally(faults, "versions")
