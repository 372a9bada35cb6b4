import itertools
import random
from collections import Counter

import pytest
import torch
from scipy.stats import chisquare

from morl.data import Example
from morl.policy import Policy, decoding
from morl.policy.codec import Pair, Request
from morl.policy.decoding import decode
from morl.settings.sections import Decoding
from tests.tiny import FAMILIES

pytestmark = pytest.mark.any_device

SOURCES = ["the model is good", "a", "this result shows a very good method of the test", "the model is good", "we test"]
ALL = [*FAMILIES, "bloom"]


def requests_for(policy):
    return [policy.codec.request(Example(source), 12 + 3 * row) for row, source in enumerate(SOURCES)]


def near_drafts(requests, completions):
    """Drafts that are mostly right, with a token changed, added or dropped here and there."""
    rng = random.Random(0)
    edit = lambda token: rng.choices([[token], [7], [token, 9], []], [12, 1, 1, 1])[0]  # noqa: E731
    drafts = [tuple(itertools.chain(*map(edit, completion.tokens))) for completion in completions]
    return [request._replace(draft=(*draft, 2)) for request, draft in zip(requests, drafts, strict=True)]


def generated(policy, request, **options):
    prompt = torch.tensor([request.prompt], device=policy.network.device)
    start = {"decoder_input_ids": prompt.new_tensor([policy.codec.start])} if policy.codec.start else {}
    given = len(policy.codec.start or request.prompt)
    found = policy.network.model.generate(
        prompt, attention_mask=torch.ones_like(prompt), max_length=given + request.limit, **start, **options
    )
    return found[0, given:].tolist()


@pytest.mark.parametrize("packed", [True, False])
@pytest.mark.parametrize("family", ALL)
def test_greedy_search_equals_generate_with_or_without_drafts(tiny, family, packed):
    policy = Policy.load(tiny(family))
    policy.network.packed &= packed
    requests = requests_for(policy)
    plain = decode(policy.network, requests, policy.codec.stops, draft=False)
    assert [completion.tokens for completion in plain] == [generated(policy, request) for request in requests]
    drafted = decode(policy.network, near_drafts(requests, plain), policy.codec.stops)
    assert [completion.tokens for completion in drafted] == [completion.tokens for completion in plain]


@pytest.mark.parametrize("family", ALL)
def test_beam_search_equals_generate(tiny, family):
    policy = Policy.load(tiny(family))
    policy.codec.stops |= set(range(30, 60))
    policy.network.model.generation_config.eos_token_id = sorted(policy.codec.stops)
    requests = requests_for(policy)
    found = policy.complete(requests, Decoding(method="beam", beams=3))
    assert [completion.tokens for completion in found] == [generated(policy, r, num_beams=3) for r in requests]


@pytest.mark.parametrize("temperature", [0.3, 1.0, 1.7])
@pytest.mark.parametrize("family", ALL)
def test_the_sampler_and_the_trainer_agree(tiny, family, temperature):
    policy = Policy.load(tiny(family))
    network, stops, seeds = policy.network, policy.codec.stops | set(range(30, 45)), [(row,) for row in range(5)]
    network.add_value_head()
    torch.nn.init.normal_(network.value_head.weight, std=0.1)
    requests = requests_for(policy)
    alone = [
        decode(network, [r], stops, [s], temperature, draft=False)[0] for r, s in zip(requests, seeds, strict=True)
    ]
    found = decode(network, near_drafts(requests, alone), stops, seeds, temperature)
    assert [completion.tokens for completion in found] == [completion.tokens for completion in alone]
    assert all(c.finished == (c.tokens[-1] in stops) and not stops & set(c.tokens[:-1]) for c in found)
    assert all(c.finished or len(c.tokens) == r.limit for c, r in zip(found, requests, strict=True))
    logprobs, values = network(
        [Pair(r.prompt, tuple(c.tokens)) for r, c in zip(requests, found, strict=True)], temperature
    )
    assert [logprob for c in found for logprob in c.logprobs] == pytest.approx(logprobs.tolist(), abs=1e-4)
    assert [value for c in found for value in c.values] == pytest.approx(values.tolist(), abs=1e-4)


@pytest.mark.parametrize("family", ["bart", "gpt2", "opt", "llama"])
def test_good_drafts_save_passes_and_bad_ones_waste_few_tokens(tiny, family):
    policy = Policy.load(tiny(family))
    request, fed = policy.codec.request(Example("the model"), 60), []
    (plain,) = decode(policy.network, [request], set(), [(0,)], draft=False)
    policy.network.model.get_output_embeddings().register_forward_hook(
        lambda _, __, logits: fed.append(logits.shape[1])
    )
    decode(policy.network, [request._replace(draft=tuple(plain.tokens))], set(), [(0,)])
    assert len(fed) <= 8
    fed.clear()
    decode(policy.network, [request._replace(draft=(4,) * 100)] * 16, set(), [(row,) for row in range(16)])
    assert sum(fed) <= 1.25 * 16 * 60


@pytest.mark.parametrize("family", FAMILIES)
def test_every_tensor_is_made_on_the_models_device(tiny, family):
    """Here one made without `device=` is on the meta device, and fails as a CPU tensor would beside a GPU's."""
    policy = Policy.load(tiny(family))
    network, requests, seeds = policy.network, requests_for(policy), [(row,) for row in range(5)]
    with torch.device("meta"):
        network.add_value_head()
        policy.complete(requests, Decoding(method="beam", beams=2))
        found = decode(network, requests, policy.codec.stops, seeds)
        pairs = [Pair(request.prompt, tuple(one.tokens)) for request, one in zip(requests, found, strict=True)]
        sum(network(pairs)).sum().backward()
    assert all(weight.grad.isfinite().all() for weight in network.parameters() if weight.grad is not None)


def goodness_of_fit(folder):
    """The p-value of sampled sequences against their enumerated probabilities, on a three-token vocabulary."""
    policy = Policy.load(folder)
    allowed, end = torch.tensor([2, 50, 51]), 2
    ban = torch.full((policy.network.config.vocab_size,), -torch.inf).index_fill(0, allowed, 0)
    ban = ban.to(policy.network.device)
    policy.network.model.get_output_embeddings().register_forward_hook(lambda _, __, logits: logits + ban)
    prompt = policy.codec.prompt(Example("the data"))
    outcomes = [(*body, end) for length in range(4) for body in itertools.product([50, 51], repeat=length)]
    outcomes += itertools.product([50, 51], repeat=4)
    with torch.no_grad():
        chances = [float(policy.network([Pair(prompt, outcome)], 2.0)[0].sum().exp()) for outcome in outcomes]
    counts, request = Counter(), Request(prompt, (50, 51, 50, 51, end), 4)
    for batch in range(12):
        found = decode(policy.network, [request] * 150, {end}, [(batch, row) for row in range(150)], 2.0)
        counts.update(tuple(completion.tokens) for completion in found)
    expected = [chance / sum(chances) * counts.total() for chance in chances]
    return chisquare([counts[outcome] for outcome in outcomes], expected).pvalue


@pytest.mark.parametrize("family", FAMILIES)
def test_samples_follow_the_policy(tiny, family, monkeypatch):
    monkeypatch.setattr(decoding, "best_draft_length", lambda *_: 3)
    assert goodness_of_fit(tiny(family)) > 0.001


def test_that_test_fails_if_choices_after_a_wrong_guess_are_kept(tiny, monkeypatch):
    accept = decoding._Row.accept

    def accept_all(row, choices, stops):
        row.draft = tuple(token for token, *_ in choices[:-1])
        return accept(row, choices, stops)

    monkeypatch.setattr(decoding, "best_draft_length", lambda *_: 3)
    monkeypatch.setattr(decoding._Row, "accept", accept_all)
    assert goodness_of_fit(tiny("llama")) < 0.001
