"""The API client, and the judge behind it, against a local HTTP server."""

import threading
import traceback

import pytest

import rewards
from rewards import RewardError
from rewards.endpoint import Endpoint
from rewards.metrics.judge import RUBRICS, read_grade

KEY = "made-up-key-for-tests"


@pytest.fixture(autouse=True)
def key(monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", KEY)


def test_prompts_go_concurrently_once_each_and_return_in_order(server):
    all_here = threading.Barrier(3, timeout=20)
    server.reply = lambda prompt: (all_here.wait(), prompt.upper())[1]
    endpoint = Endpoint(server.url, "m")
    assert endpoint.complete(["a", "b", "a", "c"]) == ["A", "B", "A", "C"]
    assert endpoint.complete(["c"]) == ["C"]
    assert sorted(server.prompts) == ["a", "b", "c"]
    assert server.authorization == f"Bearer {KEY}"


def test_the_cache_outlives_the_client_and_a_failure(server, tmp_path):
    server.reply = lambda prompt: (400, {}) if prompt == "b" else f"A {KEY}"
    with pytest.raises(RewardError, match="400"):
        Endpoint(server.url, "m", cache=tmp_path, concurrency=1).complete(["a", "b"])
    assert Endpoint(server.url, "m", cache=tmp_path).complete(["a"]) == ["A [key]"]
    assert server.prompts == ["a", "b"]
    Endpoint(server.url, "other", cache=tmp_path).complete(["a"])
    assert server.prompts == ["a", "b", "a"]
    assert not any(KEY in file.read_text() for file in tmp_path.iterdir())


def test_a_reply_that_was_cut_off_can_be_dropped(server):
    server.reply = lambda _: (200, {"choices": [{"message": {"content": "Half a"}, "finish_reason": "length"}]})
    assert [Endpoint(server.url, "m", whole_only=whole).complete(["a"]) for whole in (False, True)] == [
        ["Half a"],
        [""],
    ]


def test_rate_limits_and_server_errors_are_retried(server):
    replies = iter([(429, {}), (503, {}), "done"])
    server.reply = lambda prompt: next(replies)
    assert Endpoint(server.url, "m").complete(["a"]) == ["done"]


def test_a_refused_key_is_not_retried_or_shown(server):
    server.reply = lambda prompt: (401, {"error": {"message": f"Incorrect key {KEY}"}})
    with pytest.raises(RewardError, match=r"401.*\$OPENAI_API_KEY") as caught:
        Endpoint(server.url, "m").complete(["a"])
    assert KEY not in "".join(traceback.format_exception(caught.value))
    assert len(server.prompts) == 1


def test_a_local_server_needs_no_key(server):
    assert Endpoint(server.url, "m", key_env="UNSET_VARIABLE").complete(["a"]) == ["A"]
    assert KEY not in server.authorization


@pytest.mark.parametrize("reply", [None, (200, {"choices": []}), (200, {})])
def test_a_response_without_text_is_an_error(server, reply):
    server.reply = lambda prompt: reply
    with pytest.raises(RewardError, match="no text"):
        Endpoint(server.url, "m").complete(["a"])


def test_bad_settings_are_refused_without_being_repeated(server):
    for settings in ({"url": ""}, {"url": f"{server.url}?key={KEY}"}, {"url": server.url, "key_env": KEY}):
        with pytest.raises(RewardError) as caught:
            Endpoint(model="m", **settings)
        assert KEY not in str(caught.value)


@pytest.mark.parametrize("rubric", RUBRICS)
def test_judge_grades_by_each_rubric(server, rubric):
    server.reply = lambda prompt: "Score: 4" if "good {x}" in prompt else "2"
    metric = rewards.load("judge", model="m", url=server.url, rubric=rubric)
    assert metric(sources=["ORIGINAL"] * 3, completions=["good {x}", " ", "poor"]) == [4, 1, 2]
    assert len(server.prompts) == 2
    assert ("ORIGINAL" in server.prompts[0]) == ("sources" in metric.needs) == (rubric == "similarity")
    assert KEY not in metric.signature


def test_judge_with_a_rubric_of_columns(server):
    server.reply = lambda prompt: "9/10"
    metric = rewards.load("judge", model="m", url=server.url, rubric="Is {completion} {style}?", scale=[0, 10])
    assert metric(completions=["this"], style=["formal"]) == [9]
    assert server.prompts[0].startswith("Is this formal?")


def test_an_unreadable_reply_is_asked_again_then_refused_and_never_kept(server):
    metric = rewards.load("judge", model="m", url=server.url)
    server.reply = lambda prompt: "I cannot say."
    with pytest.raises(RewardError, match=r"judge: row 1 .*'I cannot say.'"):
        metric(completions=["", "text"])
    server.reply = lambda prompt: "3" if "Do not explain" in prompt else "Hmm."
    assert metric(completions=["text"]) == [3]


@pytest.mark.parametrize(
    "reply",
    [
        *["4", " 4.\n", "**4**", "4/5", "4 out of 5", "4. It reads well.", "4\nIt has 2 slips.", "[4]"],
        *['{"score": 4}', "It has 2 slips.\nScore: 4", "The answer is 4.", "<think>Score: 2</think>4", "4.0"],
    ],
)
def test_readable_grades(reply):
    assert read_grade(reply, 1, 5) == 4


@pytest.mark.parametrize(
    "reply",
    [
        *["", "good", "0", "6", "-4", "45", "4/10", "3 or 4", "3-4", "3 - 4", "Score: 3 or 4", "3 errors were found"],
        *[
            "1: Broken.",
            "1. Broken.\n2. Better.",
            "Score: 2\nScore: 4",
            "Score: 1 to 5",
            "I cannot grade GPT-4.",
            "<think>Score: 2",
        ],
    ],
)
def test_unreadable_grades(reply):
    assert read_grade(reply, 1, 5) is None
