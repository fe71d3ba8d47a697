import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch import nn

from export.models.deepsc.importer import import_deepsc
from reference import load_model
from reference.nn.output import OutputLayer, PrunedOutputLayer
from reference.nn.transformer import KeysValues, Layer, Transformer, additive_mask
from runtime.bundle import Bundle
from runtime.bundle.config import LayerConfig
from tests.public_format import plain_link


def causal(batch, length):
    return additive_mask(torch.ones(batch, length, length).tril().bool(), torch.float32)


def test_an_imported_model_is_the_published_network(odd_files):
    model, tensors = import_deepsc(odd_files[0], heads=4), torch.load(odd_files[0])
    tokens, prefix = [1, 17, 4, 250, 9, 2], [1, 17, 33]
    values, logits = plain_link(tensors, 4, tokens, prefix)
    sent = model.transmit(torch.tensor([[*tokens, 0, 0]]))
    torch.testing.assert_close(sent[0], torch.cat([values, torch.zeros(2, 6)]))
    torch.testing.assert_close(model(sent, torch.tensor([6]), torch.tensor([prefix]))[0], logits, atol=1e-4, rtol=0)


@pytest.mark.parametrize(("pre_norm", "activation"), [(False, "relu"), (True, "gelu")])
def test_a_layer_equals_pytorchs_own(pre_norm, activation):
    torch.manual_seed(0)
    ours = Layer(LayerConfig(width=48, heads=3, feed_forward=20, pre_norm=pre_norm, activation=activation))
    function = nn.ReLU() if activation == "relu" else nn.GELU("tanh")
    theirs = nn.TransformerEncoderLayer(48, 3, 20, 0.0, function, 1e-6, batch_first=True, norm_first=pre_norm)
    attention, mlp = ours.attention.inner, ours.feed_forward.inner
    theirs.self_attn.in_proj_weight, theirs.self_attn.in_proj_bias = attention.query_key_value.parameters()
    theirs.self_attn.out_proj, theirs.linear1, theirs.linear2 = attention.out, mlp.up, mlp.down
    x = torch.randn(2, 5, 48)
    torch.testing.assert_close(ours(x.flatten(0, 1), causal(2, 5)).view_as(x), theirs(x, causal(1, 5)[0, 0]))


@pytest.mark.parametrize("options", [{}, {"pre_norm": True, "activation": "gelu", "learned_positions": True}])
@torch.no_grad()
def test_a_cache_full_of_junk_equals_recomputing(options):
    torch.manual_seed(0)
    model = Transformer(LayerConfig(width=24, heads=3, feed_forward=16, **options), 2, 50, 12)
    tokens = torch.randint(50, (2, 9))
    whole = model(tokens, torch.arange(9), causal(2, 9)).view(2, 9, -1)
    cache = [KeysValues(*torch.randn(2, 2, 3, 12, 8) * 50) for _ in range(2)]
    for start, end in ((0, 4), (4, 5), (5, 9)):
        at = torch.arange(start, end).expand(2, -1)
        mask = additive_mask(torch.arange(12) <= at[:, :, None], torch.float32)
        part = model(tokens[:, start:end], at, mask, cache=cache, slots=at)
        torch.testing.assert_close(part.view(2, end - start, -1), whole[:, start:end])


@given(st.integers(0, 999), st.floats(0.01, 30), st.integers(1, 32), st.sampled_from([2, 64, 512]))
def test_pruning_changes_no_word_and_no_probability(seed, scale, count, shortlist):
    generator = torch.Generator().manual_seed(seed)
    layer = nn.Linear(16, 900).requires_grad_(False)
    layer.weight.copy_(torch.randn(900, 16, generator=generator) * torch.rand(900, 1, generator=generator) ** 4)
    layer.bias.copy_(torch.randn(900, generator=generator))
    layer.weight[torch.randperm(900, generator=generator)[:500]] = 0.1
    hidden = torch.randn(20, 16, generator=generator) * scale
    plain, pruned = OutputLayer(layer), PrunedOutputLayer(layer, shortlist)
    assert torch.equal(pruned.pick(hidden), plain.pick(hidden))
    scores, words = pruned.rank(hidden, count)
    torch.testing.assert_close(scores, plain.rank(hidden, count)[0], atol=2e-4, rtol=1e-5)
    torch.testing.assert_close(scores, layer(hidden).log_softmax(1).gather(1, words.long()), atol=2e-4, rtol=1e-5)


def test_a_beam_may_be_wider_than_the_vocabulary():
    scores, words = OutputLayer(nn.Linear(4, 5).requires_grad_(False)).rank(torch.ones(1, 4), 8)
    assert float(scores.exp().sum()) == pytest.approx(1)
    assert set(words[0].tolist()) == set(range(5))


def test_a_bundle_holds_the_users_weights_unchanged(odd, odd_files):
    state = torch.get_rng_state()
    stored = load_model(Bundle(odd)).state_dict()
    assert torch.equal(state, torch.get_rng_state())
    for name, tensor in import_deepsc(odd_files[0], heads=4).state_dict().items():
        assert np.array_equal(stored[name], tensor), name
