"""Cut a source into pieces like those that a policy learnt on. Given far more than it ever saw, it drops text."""

import logging
import reprlib
from dataclasses import replace

from morl.data import Example, documents
from morl.errors import MorlError
from morl.policy import provenance
from morl.policy.codec import Codec
from rewards.sentences import sentences

log = logging.getLogger(__name__)


def split_source(codec: Codec, example: Example) -> list[tuple[str, str]]:
    """(piece, the text after it that stays as it is)."""
    record = codec.provenance
    familiar = 1.25 * record.longest_source

    def fits(text: str) -> bool:
        # A policy trained on single sentences ends after one, however short they are.
        if record.usual_sentences == 1 < provenance.full_sentences(text):
            return False
        # Where a rewrite cannot be merged with what the tokenizer lost, only that sentence is left as it was.
        if len(sentences(text)) > 1 and codec.round_trip(text) != text:
            return False
        most = familiar * (2 if len(sentences(text)) == 1 else 1) or codec.window
        return len(codec.plain(text)) <= most and codec.fits(replace(example, source=text))

    def is_piece(text: str) -> bool:
        # A trained policy would make sentences of a sentence's fragments.
        return bool(familiar and len(sentences(text)) == 1) or fits(text)

    body = example.source.strip()
    if not body:
        return [("", example.source)]
    before, after = example.source.split(body, 1)
    if fits(body):
        return [("", before), (body, after)]
    if not codec.fits(replace(example, source="a")):
        raise MorlError(f"{example.origin}: the template alone fills the model's {codec.window} tokens")
    split = [(piece, gap) if fits(piece) else ("", piece + gap) for piece, gap in documents.split(body, is_piece)]
    if left := sum(not piece for piece, _ in split):
        where = example.origin or reprlib.repr(body)
        log.warning(f"{where}: {left} sentence(s) are far longer than the policy has seen, and are left as they were.")
    return [("", before), *split, ("", after)]
