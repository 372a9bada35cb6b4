"""The API client, and the judge behind it, against a local HTTP server."""

import json
import threading
import traceback
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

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
    endpoint = Endpoint(server.url, "m", "OPENAI_API_KEY")
    assert endpoint.complete(["a", "b", "a", "c"]) == ["A", "B", "A", "C"]
    assert endpoint.complete(["c"]) == ["C"]
    assert sorted(server.prompts) == ["a", "b", "c"]
    assert server.authorization == f"Bearer {KEY}"


def test_the_cache_outlives_the_client_and_a_failure(server, tmp_path):
    server.reply = lambda prompt: (400, {}) if prompt == "b" else f"A {KEY}"
    with pytest.raises(RewardError, match="400"):
        Endpoint(server.url, "m", "OPENAI_API_KEY", cache=tmp_path, concurrency=1).complete(["a", "b"])
    assert Endpoint(server.url, "m", cache=tmp_path).complete(["a"]) == ["A [key]"]
    assert server.prompts == ["a", "b"]
    Endpoint(server.url, "other", "OPENAI_API_KEY", cache=tmp_path).complete(["a"])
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
        Endpoint(server.url, "m", "OPENAI_API_KEY").complete(["a"])
    assert KEY not in "".join(traceback.format_exception(caught.value))
    assert len(server.prompts) == 1


def test_a_local_server_needs_no_key(server):
    assert Endpoint(server.url, "m", key_env="UNSET_VARIABLE").complete(["a"]) == ["A"]
    assert KEY not in server.authorization


@pytest.mark.parametrize("reply", [(200, {"choices": []}), (200, {})])
def test_a_response_without_text_is_an_error(server, reply):
    server.reply = lambda prompt: reply
    with pytest.raises(RewardError, match="no text"):
        Endpoint(server.url, "m").complete(["a"])


@pytest.fixture
def api():
    """Starts local servers whose `answer` sees the whole request, and gives a status, a body and any headers."""

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            self.server.headers.append(str(self.headers))
            status, body, headers = self.server.answer(json.loads(self.rfile.read(int(self.headers["Content-Length"]))))
            self.send_response(status)
            for header in {"Content-Type": "application/json", **headers}.items():
                self.send_header(*header)
            self.end_headers()
            self.wfile.write(json.dumps(body).encode())

    started = []

    def start(answer):
        started.append(running := ThreadingHTTPServer(("127.0.0.1", 0), Handler))
        running.answer, running.headers, running.url = answer, [], f"http://127.0.0.1:{running.server_port}/v1"
        threading.Thread(target=running.serve_forever, args=(0.01,), daemon=True).start()
        return running

    yield start
    for running in started:
        running.shutdown()
        running.server_close()


def says(content, finish_reason="stop"):
    return 200, {"choices": [{"message": {"content": content}, "finish_reason": finish_reason}]}, {}


def test_nothing_meant_for_openai_goes_elsewhere(api, monkeypatch):
    for name in ("OPENAI_ORG_ID", "OPENAI_PROJECT_ID", "OPENAI_ADMIN_KEY"):
        monkeypatch.setenv(name, KEY)
    monkeypatch.setenv("OPENAI_CUSTOM_HEADERS", f"X-Token: {KEY}\nAuthorization: Bearer {KEY}")
    server = api(lambda _: says("3"))
    assert rewards.load("judge", model="m", url=server.url)(completions=["a"]) == [3]
    assert KEY not in server.headers[0]


def test_only_openai_gets_its_key_by_default():
    urls = ["https://api.openai.com/v1", "http://api.openai.com/v1", "https://api.openai.com.example/v1"]
    assert [Endpoint(url, "m")._key() for url in urls] == [KEY, "", ""]


def test_a_key_does_not_follow_a_redirect(api):
    second = api(lambda _: says("A"))
    first = api(lambda _: (307, {}, {"Location": f"{second.url}/chat/completions"}))
    assert Endpoint(first.url, "m", "OPENAI_API_KEY").complete(["a"]) == ["A"]
    assert KEY in first.headers[0] and KEY not in second.headers[0]


def test_a_reasoning_model_gets_its_own_settings_and_room_to_think(api):
    def answer(request):
        for name in {"max_tokens", "temperature"} & set(request):
            return 400, {"error": {"message": f"Unsupported parameter: '{name}'", "param": name}}, {}
        return says("", "length") if request["max_completion_tokens"] < 2000 else says("Done")

    assert Endpoint(api(answer).url, "m").complete(["a", "b", "c"]) == ["Done"] * 3


def test_reasoning_is_no_part_of_a_reply(server):
    server.reply = lambda prompt: f"{prompt}Let me see.</think>\n\nDone"
    assert Endpoint(server.url, "m").complete(["", "Hmm. "]) == ["Done"] * 2


def test_null_content_is_retried_then_rejected(server, caplog):
    replies = {"flaky": iter([None, "4"]), "never": iter([None] * 99)}
    server.reply = lambda prompt: next(replies[prompt.split()[0]])
    metric = rewards.load("judge", model="m", url=server.url, rubric="{completion} ")
    assert metric(completions=["flaky", "never"]) == [4, 1]
    assert "1 of 2 replies from m were empty" in caplog.text
    with pytest.raises(RewardError, match="no grade"):
        metric(completions=["never"])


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
        "Hmm, the score is 3. But no, it is better.</think> 4",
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
