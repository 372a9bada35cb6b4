import copy

import pytest
import torch
from transformers import DebertaV2Config, DebertaV2Model
from transformers.activations import NewGELUActivation
from transformers.pytorch_utils import Conv1D

from rewards.neural.linear import patch_layers


@pytest.mark.parametrize("shape", [(1,), (3, 5), (600,), (2, 0)])
@pytest.mark.parametrize("kind", ["bias", "no bias", "transposed", "frozen transposed"])
def test_patched_layers_give_the_same_outputs_and_gradients(kind, shape):
    torch.manual_seed(0)
    plain = (
        Conv1D(512, 256).requires_grad_(kind == "transposed")
        if "transposed" in kind
        else torch.nn.Linear(256, 512, bias=kind == "bias")
    )
    quick = patch_layers(copy.deepcopy(plain))
    rows = torch.randn(*shape, 512)[..., ::2].requires_grad_()
    with torch.no_grad():
        torch.testing.assert_close(quick(rows), plain(rows))
    trained = lambda layer: [weight for weight in layer.parameters() if weight.requires_grad]  # noqa: E731
    gradients = (torch.autograd.grad(m(rows).sin().sum(), [rows, *trained(m)]) for m in (quick, plain))
    torch.testing.assert_close(*gradients, atol=1e-3, rtol=1e-4)


def test_so_does_the_activation():
    rows = torch.linspace(-6, 6, 99)
    torch.testing.assert_close(patch_layers(NewGELUActivation())(rows), NewGELUActivation()(rows))


def test_deberta_gives_the_same_states_with_fewer_positions():
    torch.manual_seed(0)
    shape = {"vocab_size": 20, "hidden_size": 16, "intermediate_size": 16, "num_attention_heads": 2}
    positions = {"relative_attention": True, "position_buckets": 16, "pos_att_type": ["c2p", "p2c"]}
    plain = DebertaV2Model(DebertaV2Config(**shape, **positions, num_hidden_layers=1, initializer_range=0.5)).eval()
    quick = patch_layers(copy.deepcopy(plain))
    for length in (3, 40, 1, 12):
        ids = torch.randint(20, (2, length))
        torch.testing.assert_close(quick(ids).last_hidden_state, plain(ids).last_hidden_state)
    assert quick.encoder.layer[0].attention.self.pos_ebd_size == 12
