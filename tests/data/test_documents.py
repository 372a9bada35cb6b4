import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from morl.data.documents import split


@pytest.mark.parametrize(
    ("text", "limit", "pieces"),
    [
        ("", 5, []),
        ("  Hi.\n", 5, [("", "  "), ("Hi.", "\n")]),
        ("One. Two.  Three four.\n", 16, [("One. Two.", "  "), ("Three four.", "\n")]),
        ('"Go!" See Dr. Li et al. now.', 25, [('"Go!"', " "), ("See Dr. Li et al. now.", "")]),
        ("A title\n\nSome text", 14, [("A title", "\n\n"), ("Some text", "")]),
        ("你好。再见了。", 5, [("你好。", ""), ("再见了。", "")]),
        ("Hi. one two three.", 8, [("Hi.", " "), ("one two", " "), ("three.", "")]),
        ("abcde", 2, [("ab", ""), ("cd", ""), ("e", "")]),
    ],
)
def test_where_cuts_fall(text, limit, pieces):
    assert split(text, lambda piece: len(piece) <= limit) == pieces


@settings(max_examples=200, derandomize=True, deadline=None, database=None)
@given(text=st.text('aB.!。" \n\t\u2028\x1c', max_size=60), limit=st.integers(0, 20))
def test_pieces_fit_and_join_back(text, limit):
    pieces = split(text, lambda piece: len(piece) <= limit)
    assert "".join(piece + gap for piece, gap in pieces) == text
    assert all(len(piece) <= max(limit, 1) and piece == piece.strip() and not gap.strip() for piece, gap in pieces)


@pytest.mark.parametrize("unit", ["A short one. ", "word ", "x", ".", " "])
@pytest.mark.parametrize("limit", [200, 10**9])
def test_the_text_is_measured_a_bounded_number_of_times(unit, limit):
    text = "a" + unit * (100_000 // len(unit)) + "z"
    measured = []
    split(text, lambda piece: measured.append(len(piece)) or len(piece) <= limit)
    assert sum(measured) < 20 * len(text)
