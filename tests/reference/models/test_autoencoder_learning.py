"""Training and adapting the autoencoder, with its equations written out plainly beside the fast forms."""

from functools import cache

import numpy as np
import pytest
import torch
from torch.distributions import Normal

from reference import load_model, train
from reference.models.autoencoder.adapting import Adapter, adapt
from reference.models.autoencoder.affine import Objective
from reference.models.autoencoder.layers import MDN, Mixtures
from reference.models.autoencoder.network import AutoencoderNetwork
from reference.models.autoencoder.settings import Settings
from reference.models.autoencoder.tasks import collect
from reference.models.autoencoder.training import annealing
from reference.training import Run
from reference.training.job import train_checkpoint
from runtime import Adaptation, InputError, RandomMixture, ScaledAWGN, UniformGain
from runtime.arrays import from_pairs
from runtime.bundle import Bundle
from runtime.channels.constellations import energy, qam
from runtime.models.autoencoder.config import Config
from runtime.models.autoencoder.gaussians import Affine
from tests.models import autoencoder

SMALL = {"bits": 2, "hidden": 20, "components": 2, "steps": 90, "rounds": 2, "pairs": 2000, "channel_rate": 0.03}
TYPES = ["standard", "adapt_generative", "symbol_estimation_mmse", "symbol_estimation_map"]


@cache
def small(**settings):
    return train_checkpoint("autoencoder", Settings(**SMALL | settings), Run(1)).model


def typed(kind):
    return small(type=kind, **({"dimension": 4, "bits": 3} if kind == "symbol_estimation_mmse" else {}))


@pytest.fixture(scope="module")
def bundle(tmp_path_factory):
    return autoencoder.bundle(tmp_path_factory)


@pytest.fixture(scope="module")
def adapter(bundle):
    return Adapter(load_model(Bundle(bundle)))


def perturbed(trained):
    return trained.identity + 0.1 * np.random.default_rng(0).standard_normal(len(trained.identity))


def written_out(trained, flat, values):
    """The log of each weighted, adapted component's density `[n, messages, components]`, the KL term, and g(x)."""
    means, deviations, logits = map(torch.from_numpy, trained.mixture)
    _, k, d = means.shape
    matrices, b, c, beta, gamma = flat.split([k * d * d, k * d, k * d, k, k])
    new_means = torch.einsum("kji,zkj->zki", matrices.view(k, d, d), means) + b.view(k, d)
    new_deviations, log_weights = c.view(k, d).abs() * deviations, (beta * logits + gamma).log_softmax(1)
    x = torch.from_numpy(values).double()[:, None, None]
    joint = Normal(new_means, new_deviations).log_prob(x).sum(3) + log_weights
    apart = torch.distributions.kl_divergence(Normal(means, deviations), Normal(new_means, new_deviations)).sum(2)
    kl = (logits.softmax(1) * (logits.log_softmax(1) - log_weights + apart)).sum(1).mean()
    shares = joint.flatten(1).softmax(1).view_as(joint)[..., None]
    return joint, kl, (shares * ((x - new_means) / c.view(k, d).abs() + means)).sum((1, 2))


def test_the_mdn_has_the_papers_size():
    mdn = MDN(Config())
    assert [sum(p.numel() for p in part.parameters()) for part in (mdn, mdn.heads)] == [12_925, 2_525]


@pytest.mark.parametrize("soft", [False, True])
def test_samples_follow_the_mixture(soft):
    torch.manual_seed(0)
    logits = torch.tensor([[0.2, 0.8]]).log().requires_grad_()
    mixtures = Mixtures(torch.tensor([[[-5.0], [5.0]]]), torch.tensor([[[0.1], [1.0]]]), logits)
    x = mixtures.sample(20_000, soft)
    assert (x < 0).float().mean() == pytest.approx(0.2, abs=0.01)
    assert x.detach().square().mean() == pytest.approx(mixtures.energy().item(), rel=0.02)
    assert (torch.autograd.grad(x.mean(), logits)[0][0, 1] > 1) if soft else not x.requires_grad


def test_the_likelihood_stays_finite_for_tiny_deviations():
    mdn = MDN(Config())
    mdn.heads.bias.data[10:20] = -1000
    loss = -mdn(torch.zeros(1, 2)).log_density(torch.full((1, 2, 3), 10.0)).mean()
    loss.backward()
    assert all(torch.isfinite(x).all() for x in [loss, *(p.grad for p in mdn.parameters())])


def test_annealing_follows_the_paper():
    config = Config(type="symbol_estimation_map")
    assert annealing(config, 20, True) == [*((pytest.approx(0.05 ** (t / 9)), 2) for t in range(9)), (0.05, 5)]
    assert [rounds for _, rounds in annealing(config, 4, True)] == [1, 1, 1, 5]
    assert (annealing(config, 100, True)[-1], annealing(config, 7, False)) == ((0.05, 10), [(0.05, 7)])


@pytest.mark.parametrize("kind", TYPES)
def test_every_type_learns_and_adapts(kind):
    adapter = Adapter(typed(kind))
    points = adapter.trained.points
    assert energy(points) < 1
    assert adapter.wrong(Adaptation(), collect(ScaledAWGN(points, 17, 0), 200)).mean() < 0.03
    turned = ScaledAWGN(from_pairs(points) * np.exp(0.7j), 17, 0)
    few, test = collect(turned, 10), collect(turned, 200)
    after = adapter.wrong(adapter.adapt(few, "affine").adaptation, test).mean()
    assert after < 0.5 * adapter.wrong(Adaptation(), test).mean()


@pytest.mark.parametrize("generative", [False, True])
def test_the_objective_and_its_gradient_are_the_papers(generative):
    trained = typed("symbol_estimation_mmse").trained()
    samples, flat = (
        collect(UniformGain(trained.points, 12, 0), 600),
        torch.tensor(perturbed(trained), requires_grad=True),
    )
    joint, kl, _ = written_out(trained, flat, samples.values)
    classes = joint.logsumexp(2) if generative else joint.logsumexp(2).log_softmax(1)
    expected = 0.3 * kl - classes[np.arange(len(samples)), samples.messages].mean()
    loss, gradient = Objective(trained.mixture, samples, 0.3, generative)(flat.detach().numpy())
    assert loss == pytest.approx(expected.item())
    assert np.allclose(gradient, torch.autograd.grad(expected, flat)[0])
    at_identity = [Objective(trained.mixture, samples, weight)(trained.identity)[0] for weight in (0, 100)]
    assert at_identity[0] == pytest.approx(at_identity[1])


@pytest.mark.parametrize("kind", TYPES)
def test_each_adapted_receiver_is_the_papers(kind):
    network = typed(kind)
    trained, scale = network.trained(), 1.2
    values, flat = collect(ScaledAWGN(trained.points, 8, 0), 10).values, perturbed(trained)
    joint, _, moved = written_out(trained, torch.tensor(flat), values * (scale if "estimation" in kind else 1))
    posterior = joint.logsumexp(2).softmax(1).float()
    if kind == "adapt_generative":
        expected = posterior @ network.outcomes
    else:
        estimates = {"standard": scale * moved.float(), "symbol_estimation_mmse": posterior @ network.points}
        expected = network.decoder(estimates.get(kind, network.points[posterior.argmax(1)])).softmax(1)
    (scores,) = network.scores(values, trained.call(Adaptation("affine", flat, scale)))
    assert np.allclose(torch.from_numpy(scores).softmax(1), expected, atol=1e-3)


def test_the_identity_changes_nothing_and_the_hard_variant_takes_one_component():
    network = typed("standard")
    trained = network.trained()
    values, flat = collect(ScaledAWGN(trained.points, 8, 0), 10).values, perturbed(trained)

    def transformed(flat, hard=False):
        inputs = trained.call(Adaptation("affine", flat, 1.0, hard)).inputs.values()
        return network.transformed(*map(torch.from_numpy, (values, *inputs)))

    assert np.allclose(transformed(trained.identity), values, atol=1e-6)
    z, i = np.divmod(written_out(trained, torch.tensor(flat), values)[0].flatten(1).argmax(1).numpy(), 2)
    affine, means = Affine.from_flat(flat, 2, 2), trained.mixture.means
    expected = (values - trained.mixture.adapted(affine).means[z, i]) / np.abs(affine.widths[i]) + means[z, i]
    assert np.allclose(transformed(flat, hard=True), expected, atol=1e-5)


def test_the_default_beats_the_affine_method_which_beats_none(adapter):
    channel = UniformGain(adapter.trained.points, 23.01, 0)
    few, test = collect(channel, 20), collect(channel, 500)
    affine = adapter.affine(few)
    chosen = adapter.choose(few, affine=affine)
    rates = [adapter.wrong(one, test).mean() for one in (chosen.adaptation, affine.adaptation, Adaptation())]
    assert chosen.choice == "gaussian"
    assert rates[0] < min(0.22, rates[1]) < rates[2]
    assert np.array_equal(chosen.adaptation.parameters, affine.adaptation.parameters)


def test_the_fitted_gaussians_learn_a_mixture(adapter):
    channel = RandomMixture(adapter.trained.points, seed=0)
    few, test = collect(channel, 10), collect(channel, 500)
    assert adapter.wrong(adapter.gaussian(few), test).mean() < 0.7 * adapter.wrong(Adaptation(), test).mean()


@pytest.mark.parametrize("per_class", [1, 3, 10])
def test_an_unchanged_channel_keeps_the_plain_receiver(adapter, per_class):
    few = collect(ScaledAWGN(adapter.trained.points, 17.01, 0), per_class)
    assert adapter.adapt(few, kl_weight=1).choice == "plain"


def test_the_channel_model_can_be_adapted_alone():
    adapter = Adapter(typed("standard"))
    channel = ScaledAWGN(adapter.trained.points + 0.5, 17, 0)
    adapted = adapter.adapt(collect(channel, 30), "channel-model")
    mixture = adapter.trained.mixture.adapted(adapter.trained.affine(adapted.adaptation.parameters))
    assert mixture.energy() == pytest.approx(energy(collect(channel, 500).values), rel=0.15)


def test_bad_requests_to_adapt_are_refused(bundle):
    symbols, messages = np.ones(16, np.complex64), np.arange(16)
    for arguments, options, message in [
        ((symbols[1:], messages), {}, "15 rows of symbols, but 16 messages"),
        ((symbols, messages.clip(1)), {}, "no sample of class 0"),
        ((symbols, messages, "best"), {}, "method must be one of"),
        ((symbols, messages), {"kl_weight": float("nan")}, "lambda must be"),
        ((symbols, messages, "gaussian"), {"hard": True}, "has no lambda, objective or hard"),
    ]:
        with pytest.raises(InputError, match=message):
            adapt(bundle, *arguments, **options)


def test_a_request_that_the_model_leaves_without_effect_is_refused():
    for config, options, message in [
        (Config(bits=8, hidden=4), {"kl_weight": 1}, "auto tries no affine fit"),
        (Config(scale_inputs=False, hidden=4), {"method": "rescale"}, "has no scale"),
    ]:
        with pytest.raises(InputError, match=message):
            Adapter(AutoencoderNetwork(config)).adapt(collect(ScaledAWGN(qam(config.bits), 17, 0), 1), **options)


def test_frozen_parts_stay_as_they_are(bundle):
    start = load_model(Bundle(bundle))
    for frozen in ("encoder", "decoder"):
        settings = Settings(start=bundle, freeze=frozen, steps=4, rounds=2, channel="rayleigh")
        network = train_checkpoint("autoencoder", settings, Run(0)).model
        assert torch.equal(network.points, start.points) == (frozen == "encoder")
        assert torch.equal(network.decoder.output.weight, start.decoder.output.weight) == (frozen == "decoder")
    with pytest.raises(InputError, match="has bits 4, not 3"):
        train_checkpoint("autoencoder", Settings(start=bundle, bits=3), Run(0))


def test_measured_data_of_any_gain_trains_a_decoder(tmp_path):
    channel = ScaledAWGN(500 * from_pairs(qam(2)) * 1j, 15, 0)
    samples, test = collect(channel, 100)[:-3], collect(channel, 100)
    np.savez(tmp_path / "data.npz", tx=qam(2)[samples.messages], rx=samples.values, labels=samples.messages)
    adapter = Adapter(small(data=tmp_path / "data.npz", freeze="encoder"))
    assert np.array_equal(adapter.trained.points, qam(2))
    assert adapter.wrong(Adaptation(), test).mean() < 0.01


@pytest.mark.parametrize(("options", "used"), [({}, 600), ({"pairs": 40}, 40)])
def test_pairs_limits_the_measured_samples(tmp_path, capsys, options, used):
    samples = collect(ScaledAWGN(qam(2), 15, 0), 150)
    np.savez(tmp_path / "data.npz", tx=qam(2)[samples.messages], rx=samples.values)
    settings = Settings(data=tmp_path / "data.npz", bits=2, hidden=4, steps=1, **options)
    train_checkpoint("autoencoder", settings, Run(quiet=False))
    assert f"{used} measured samples" in capsys.readouterr().err


def test_a_resumed_training_gives_the_same_bundle(tmp_path, monkeypatch):
    settings, fit = SMALL | {"steps": 6, "channel_steps": 3, "refit_steps": 3, "quiet": True}, Run.fit
    train("autoencoder", tmp_path / "whole", preset="paper", **settings)

    def interrupted(run, phase, *arguments):
        if phase == "link-2":
            raise KeyboardInterrupt
        return fit(run, phase, *arguments)

    with monkeypatch.context() as patch:
        patch.setattr(Run, "fit", interrupted)
        with pytest.raises(KeyboardInterrupt):
            train("autoencoder", tmp_path / "cut", preset="paper", **settings)
    train("autoencoder", tmp_path / "cut", preset="paper", resume=True, **settings)
    assert Bundle(tmp_path / "cut").manifest.files == Bundle(tmp_path / "whole").manifest.files


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"dimension": 3}, "multiple of 2"),
        ({"bits": 12, "dimension": 64}, "too large"),
        ({"freeze": "decoder"}, "give its bundle as start"),
        ({"data": "x", "snr": 3}, "snr is for a simulated channel"),
        ({"draw": 3}, "draw has no effect"),
        ({"freeze": "encoder", "refit": True}, "refit has no effect"),
        ({"freeze": "encoder", "centring": 1}, "centring has no effect"),
        ({"channel": "mixture", "refit_steps": 5}, "refit-steps has no effect"),
        ({"anneal": False}, "anneal has no effect"),
        ({"type": "symbol_estimation_mmse", "scale_inputs": False}, "scale-inputs has no effect"),
        ({"steps": 2, "rounds": 3}, "rounds has no effect"),
        ({"rounds": 1, "final_rate": 0.1}, "final-rate has no effect"),
        ({"channel": "mixture", "validate_on": "channel"}, "validate-on channel needs"),
        ({"channel": "none"}, "no channel 'none'"),
    ],
)
def test_bad_settings_are_refused(tmp_path, settings, message):
    with pytest.raises(InputError, match=message):
        train("autoencoder", tmp_path / "out", **settings)
