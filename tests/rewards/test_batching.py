import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from rewards import RewardError
from rewards.neural import batching, vocabulary

quick = settings(max_examples=60, derandomize=True, deadline=None, database=None)


def windows(items, limit):
    return batching.windows(items, list, lambda item: sum(map(len, item)), limit)


@quick
@given(st.lists(st.text("ab .。\n", max_size=200), min_size=1, max_size=3), st.integers(1, 50))
def test_windows_fit_and_lose_nothing(texts, limit):
    pieces = windows([(text,) for text in texts], limit)
    assert max(pieces.lengths) <= limit
    for index, text in enumerate(texts):
        own = [piece for (piece,), owner in zip(pieces.encoded, pieces.owners, strict=True) if owner == index]
        assert "".join("".join(own).split()) == "".join(text.split())


def test_pairs_are_cut_at_matching_sentences_and_a_short_side_stays_whole():
    assert windows([("One is here. Two is.", "One it is. Two as well.")], 25).encoded == [
        ("One is here.", "One it is."),
        ("Two is.", "Two as well."),
    ]
    assert windows([("Hi", "aaaa bbbb")], 6).encoded == [("Hi", "aaaa"), ("Hi", "bbbb")]


def test_a_window_with_no_room_is_an_error():
    with pytest.raises(RewardError, match="no room"):
        batching.windows([("text",)], list, lambda item: 99, 10)


def test_windows_pool_by_length():
    pieces = batching.Windows(["a", "b", "c"], lengths=[1, 3, 2], owners=[0, 0, 1])
    assert pieces.mean(np.array([4.0, 8.0, 5.0])).tolist() == [7.0, 5.0]


@quick
@given(st.lists(st.integers(1, 3000), max_size=60))
def test_batches_hold_every_row_once_with_little_padding(lengths):
    batches = list(batching.batches(lengths, torch.device("cpu")))
    assert sorted(index for batch in batches for index in batch) == list(range(len(lengths)))
    for batch in batches:
        padded = len(batch) * max(lengths[index] for index in batch)
        assert padded - sum(lengths[index] for index in batch) <= 48
        assert padded <= 2048 or len(batch) == 1


def test_groups_are_bounded_keep_a_source_together_and_restore_order(monkeypatch):
    monkeypatch.setattr(batching, "GROUP_CHARACTERS", 5)
    pairs, groups = [(source, str(index)) for index, source in enumerate(["ccc", "a", "bb"] * 4)], []

    def score(group):
        groups.append({source for source, _ in group})
        return np.array([int(text) for _, text in group])

    assert batching.by_first_text(pairs, score).tolist() == list(range(12))
    assert groups == [{"a"}, {"bb"}, {"ccc"}]


def test_a_vocabulary_in_slices_gives_the_full_softmax():
    generator = torch.Generator().manual_seed(0)
    hidden, weight, bias = (torch.randn(*shape, generator=generator) for shape in [(1500, 8), (1300, 8), (1300,)])
    targets = torch.randint(1300, (1500,), generator=generator)
    expected = (hidden @ weight.T + bias).log_softmax(1).gather(1, targets[:, None])[:, 0]
    torch.testing.assert_close(vocabulary._in_slices(hidden, weight, bias, targets), expected)
