import pytest

from morl.data import Example
from morl.policy import Policy
from morl.policy.beams import beam_search
from morl.policy.decoding import decode
from morl.policy.delimiters import LINE, PAIRS
from morl.policy.kv_cache import KVCache, SharedKVCache, prefill
from morl.policy.prompting import Prompter
from morl.settings.methods import Delimiter, Prompting
from morl.settings.sections import Decoding
from tests import jobs

STYLES = {"source_style": "rude", "target_style": "polite"}


def prompt(model, source="go away", **settings):
    prompter = Prompter(Prompting(**STYLES | settings))
    return prompter.load(model).codec.prompt_text(prompter.fill(Example(source)))


@pytest.mark.parametrize(
    ("form", "before", "after"),
    [
        ("vanilla", "", "polite"),
        ("contrastive", ", which is rude", "polite"),
        ("negation-v1", ", which is rude", "not rude"),
        ("negation-v2", ", which is not polite", "polite"),
    ],
)
def test_the_four_forms(tiny, form, before, after):
    expected = f"Here is a text{before}: {{{{source}}}} Here is a rewrite of the text, which is {after}: {{"
    assert prompt(tiny("gpt2"), "{source}", form=form) == expected


def test_a_chat_model_gets_its_template_and_its_reply_is_opened(tiny):
    text = prompt(tiny("llama"), delimiter="square")
    assert text.startswith("<s>user\nHere is a text, which is rude: [go away] ")
    assert text.endswith("which is polite:</s><s>assistant\n[")
    assert prompt(tiny("t5")).endswith("which is polite:")


def test_examples_come_first_in_their_own_direction(tiny, tmp_path):
    rows = [{"source": "{a}", "target": "b"}, {"source": "c", "target": "d", "target_style": "curt"}]
    text = prompt(
        tiny("gpt2"), examples=jobs.write_rows(tmp_path / "e.jsonl", rows), template="{source} as {target_style}:"
    )
    assert text == "{a} as polite: b\n###\nc as curt: d\n###\ngo away as polite:"


def test_a_chat_model_gets_examples_as_turns_unless_the_template_places_them(tiny, tmp_path):
    examples = jobs.write_rows(tmp_path / "e.jsonl", [{"source": "a", "target": "b"}])
    text = prompt(tiny("llama"), examples=examples, template="{source}: {open}")
    assert text == "<s>user\na:</s><s>assistant\n{b}</s><s>user\ngo away:</s><s>assistant\n{"
    text = prompt(tiny("llama"), examples=examples, template="{examples}{source}:")
    assert text == "<s>user\na: b\n###\ngo away:</s><s>assistant\n"


@pytest.mark.parametrize("name", Delimiter.__args__)
def test_a_rewrite_ends_at_its_delimiter_and_may_contain_it(name):
    pair = PAIRS[name]
    assert pair.inside("fine so far", "plain") is None
    assert pair.inside(f"fine{pair.closing} and more{pair.closing}", "plain") == "fine"
    for source in (f"a {pair.opening}b{pair.closing} c", f"smile :{pair.closing} now"):
        assert pair.inside(source, source) is None
        assert pair.inside(f"{source}{pair.closing} Here is", source) == source
        assert pair.inside(f"without it{pair.closing}\nHere is", source) == "without it"


def test_with_no_delimiter_it_ends_with_its_line():
    assert LINE.inside("one\ntwo", "one") == "one"
    assert LINE.inside("one\ntwo\nthree", "1\n2") == "one\ntwo"


@pytest.mark.parametrize("method", ["greedy", "beam", "sample"])
def test_decoding_stops_at_the_delimiter(tiny, method):
    prompter = Prompter(Prompting(template="{source} {open}"))
    policy = prompter.load(tiny("opt"))
    (closing,), (word,) = policy.codec.plain("}"), policy.codec.plain("a")
    calls = []

    def script(_, __, logits):
        calls.append(1)
        logits[..., word if len(calls) <= 2 else closing] += 50

    policy.network.model.lm_head.register_forward_hook(script)
    decoding = Decoding(method=method, **{"beams": 1} if method == "beam" else {"draft": False})
    found = policy.attempt([prompter.fill(Example("we test"))], decoding)
    assert (found, len(calls)) == ([("aa", True)], 3)


@pytest.mark.parametrize("family", ["gpt2", "opt", "llama"])
def test_a_shared_opening_is_computed_once_and_changes_nothing(tiny, family, monkeypatch):
    opening = " ".join(jobs.sentences(12))
    policy = Policy.load(tiny(family), f"{opening} {{source}} =")
    network, stops = policy.network, policy.codec.stops
    requests = [policy.codec.request(Example(source), 12) for source in jobs.sentences(6, 3)]
    seeds, sizes = [(row,) for row in range(6)], []

    def run(requests, seeds):
        drafted = decode(network, requests, stops, seeds)
        drafts = [
            r._replace(draft=(*c.tokens[:5], 9, *c.tokens[6:], 2)) for r, c in zip(requests, drafted, strict=True)
        ]
        found = [
            *drafted,
            *decode(network, drafts, stops, seeds),
            *(b[0] for b in beam_search(network, requests, stops, 2)),
        ]
        return [completion.tokens for completion in found]

    with network.model.get_input_embeddings().register_forward_hook(lambda _, ids, __: sizes.append(ids[0].numel())):
        assert type(prefill(network, requests)) is SharedKVCache
        KVCache(network, [request.prompt for request in requests])
    assert max(sizes) < sum(len(request.prompt) for request in requests) / 2
    shared = run(requests, seeds)
    alone = [run([request], [seed]) for request, seed in zip(requests, seeds, strict=True)]
    assert shared == [tokens for kind in zip(*alone, strict=True) for tokens in kind]
