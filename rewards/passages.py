"""The sentences of a source beside those of its rewrite."""

import re
from bisect import bisect_right
from itertools import accumulate, pairwise

from rewards.edits import align
from rewards.metric import Pair
from rewards.sentences import sentence_ends

# In characters. A longer stretch with no shared sentence end is cut between words, so that no change is diluted.
LONGEST = 600


def passages(source: str, rewrite: str) -> list[Pair]:
    """Cut both texts wherever both end a sentence. Each side's pieces, joined, are its text.

    A split or merged sentence is one passage. A dropped or added sentence shares a passage with its neighbour.
    """
    edits = align(source, rewrite)
    spans = sorted(span for edit in edits for span in edit.spans)
    # An insertion just where a cut is made goes to the passage after the cut.
    span_ends = [max(end, start + 1) for start, end, _ in spans]
    shifts = [0, *accumulate(len(text) - (end - start) for start, end, text in spans)]
    extents = [(start, end) for start, end, _ in spans]
    extents += [(edit.start, edit.end) for edit in edits if edit.end - edit.start <= LONGEST]
    inside = {place for start, end in extents for place in range(start + 1, end)}
    old_ends, new_ends = (set(sentence_ends(text, 0, len(text))) for text in (source, rewrite))
    last_old, last_new = len(source.rstrip()), len(rewrite.rstrip())

    cuts = [(0, 0)]
    breaks = {match.start() for match in re.finditer(r"(?<=\S)\s|(?<=[，、；])", source)}
    for old in sorted((old_ends | breaks) - inside):
        new = old + shifts[bisect_right(span_ends, old)]
        start, begin = cuts[-1]
        is_end = (old in old_ends and new in new_ends) or old - start > LONGEST
        if is_end and old < last_old and new < last_new and source[start:old].strip() and rewrite[begin:new].strip():
            cuts.append((old, new))
    cuts.append((len(source), len(rewrite)))
    return [(source[a:b], rewrite[c:d]) for (a, c), (b, d) in pairwise(cuts)]
