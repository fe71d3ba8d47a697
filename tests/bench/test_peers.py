"""A peer must do the real work, or a ratio to it means nothing."""

import numpy as np
import pytest
import torch

from bench.parity import judge
from bench.speed.peers.compiled import StaticPipeline, with_summed_attention
from bench.speed.peers.eager import uncached_greedy
from reference import load_model
from reference.nn.transformer import prefix_mask
from runtime import AWGN
from runtime.bundle import Bundle
from tests.conftest import open_link, random_frames


def test_the_eager_peer_decodes_what_we_do(shipped):
    link = open_link(shipped, "torch")
    tokens = link.tokenize(["The vote will take place tomorrow."])[0]
    expected = link.send_tokens(tokens, AWGN(2, seed=0))
    found = uncached_greedy(load_model(Bundle(shipped)), torch.tensor(tokens), AWGN(2, seed=0))
    assert found[0, : np.count_nonzero(expected)].tolist() == expected[expected > 0].tolist()


@pytest.mark.parametrize("beam", [1, 4])
def test_the_compiled_peer_decodes_what_we_do(shipped, beam):
    tokens = open_link(shipped, "torch").tokenize(
        ["The vote will take place tomorrow.", "We thank you for the report."]
    )[0]
    found = StaticPipeline(with_summed_attention(load_model(Bundle(shipped))))(
        torch.tensor(tokens), torch.tensor(0.0), beam, 7
    )
    assert found.tolist() == tokens[:, :8].tolist()


def test_the_ctranslate2_peer_runs_our_layers(odd):
    pytest.importorskip("ctranslate2")
    from bench.speed.peers.ctranslate2 import CTranslate2Peer

    model, peer = load_model(Bundle(odd)), CTranslate2Peer(odd)
    tokens, target = torch.tensor(random_frames([9], positions=9)), torch.tensor([[1, 40, 7, 90, 2]])
    memory = model.encoder(tokens, torch.arange(9), prefix_mask(torch.tensor([9]), 9, torch.float32))
    hidden = model.hidden(target[:, :-1], model.decoder.cross_keys_values(memory, 1), torch.tensor([9]))
    expected = model.output(hidden).log_softmax(1).gather(1, target[:, 1:].T)[:, 0]
    (scored,) = peer.team.score_batch(peer.prepare(tokens.numpy()), peer.prepare(target[:, 1:-1].numpy()))
    assert scored.log_probs == pytest.approx(expected.tolist(), abs=1e-3)


def test_the_parity_rule_fails_on_each_of_its_measures():
    most, few = np.arange(8000) >= 100, np.arange(8000) >= 400
    assert judge("fp16", 0.001, most, 0.04).passed
    assert not judge("fp16", 0.1, most, 0.04).passed
    assert not judge("fp16", 0.001, few, 0.04).passed
    assert not judge("fp16", 0.001, most, 0.06).passed
    assert not judge("fp32", 1e-6, most, 0.002).passed
