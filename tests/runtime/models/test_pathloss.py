"""Path loss: training, prediction, the risk flag, generation and the comparison."""

import csv
import re
import shlex
import tracemalloc

import numpy as np
import pytest
import torch
from scipy.spatial.distance import cdist
from typer.testing import CliRunner

import runtime
from bench.__main__ import app as bench_app
from bench.models.pathloss import trials
from bench.models.pathloss.metrics import mean_over_seeds, metrics
from bench.models.pathloss.splits import area_split, random_split
from export.__main__ import app as export_app
from reference import TorchEngine
from reference.__main__ import app as reference_app
from reference.bundle.checkpoint import load_model
from reference.models.pathloss import augment
from reference.models.pathloss.calibration import risk_threshold
from reference.models.pathloss.network import CVAE
from reference.models.pathloss.settings import Settings
from reference.models.pathloss.synthetic import synthetic_arrays, synthetic_rays
from reference.models.pathloss.tasks import Labelled, Predicting
from reference.models.pathloss.users import load_users, split_users
from reference.training import Run
from reference.training.job import train
from runtime import BundleError, InputError, PathLoss, Rays
from runtime.__main__ import app as runtime_app
from runtime.bundle import Bundle
from runtime.models.pathloss.features import mean_delays
from runtime.models.pathloss.model import Risk
from runtime.models.pathloss.rays import FIELDS
from tests.conftest import ROOT, SHARED, command
from tests.models import pathloss

ARRAYS = synthetic_arrays(900, seed=1)
USERS = Rays.from_arrays(**ARRAYS)
TINY = {"steps": 4, "cvae_width": 8}


@pytest.fixture(scope="module")
def bundle(tmp_path_factory):
    return pathloss.bundle(tmp_path_factory)


@pytest.fixture(scope="module")
def model(bundle):
    return PathLoss.load(bundle, "onnx", precision="fp32", threads=2)


@pytest.fixture(scope="module")
def split():
    """The users that the tiny model was trained on."""
    return split_users(load_users(Settings(), lambda note: None), 1.0, 0)


def invoke(app, *arguments):
    result = CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return result


def on_torch(path):
    return PathLoss.load(path, TorchEngine.load(path))


def test_it_predicts_new_users_far_better_than_their_median(model):
    true_db = USERS.path_loss_db
    assert np.abs(model.predict(USERS) - true_db).mean() < 0.4 * np.abs(np.median(true_db) - true_db).mean()


def test_the_runtime_computes_what_was_trained(bundle, model):
    users = Labelled(USERS, USERS.path_loss_db)
    trained = Predicting(load_model(Bundle(bundle)).predictor, users, users, 1, 0).errors(users)
    np.testing.assert_allclose(np.abs(model.predict(USERS) / USERS.path_loss_db - 1), trained, atol=1e-5)


def test_engines_and_precisions_agree(bundle, model):
    half = PathLoss.load(bundle, "onnx", precision="fp16", threads=1)
    for other, decibels, distance in ((on_torch(bundle), 0.001, 1e-4), (half, 0.3, 0.01)):
        np.testing.assert_allclose(other.predict(USERS), model.predict(USERS), atol=decibels)
        np.testing.assert_allclose(other.risk(USERS).distance, model.risk(USERS).distance, atol=distance)


def test_a_user_is_predicted_alike_in_any_company_ray_order_or_azimuth_range(model):
    expected, distance = model.predict(USERS), model.risk(USERS).distance
    order = np.random.default_rng(0).permuted(np.indices(ARRAYS["delay_s"].shape)[1], axis=1)
    shuffled = {field: np.take_along_axis(ARRAYS[field], order, 1) for field in FIELDS}
    turned = ARRAYS | {field: ARRAYS[field] % 360 for field in ("aod_deg", "aoa_deg")}
    for rays, users in [
        (Rays.from_arrays(**shuffled), slice(None)),
        (Rays.from_arrays(**turned), slice(None)),
        *((USERS[users], users) for users in ([7], slice(None, None, -1), slice(0))),
    ]:
        np.testing.assert_allclose(model.predict(rays), expected[users], atol=0.01)
        np.testing.assert_allclose(model.risk(rays).distance, distance[users], atol=1e-4)


def test_the_distance_is_the_cosine_to_the_nearest_training_user(model, split):
    scales = np.array(model.config.bin_scales_s)
    expected = cdist(mean_delays(USERS) / scales, split.training.mean_delay_s / scales, "cosine").min(1)
    risk = model.risk(USERS)
    np.testing.assert_allclose(risk.distance * model.config.distance_scale, expected, atol=1e-5)
    assert 0 < risk.flagged.mean() < 0.3
    assert not model.risk(split.training.rays).flagged.any()
    assert model.risk(split.validation.rays).distance.max() == pytest.approx(1, abs=1e-4)


def test_the_threshold_parts_the_high_errors_where_it_can():
    distance = np.arange(100) / 100
    assert risk_threshold(distance, distance >= 0.9) == pytest.approx(0.895)
    assert risk_threshold(distance, distance >= 0.2) == pytest.approx(0.745)
    assert (distance > risk_threshold(distance, distance > 2)).sum() == 5
    assert risk_threshold(np.zeros(100), distance > 0.5) == 0


@pytest.mark.parametrize("wrong_s", [1e-9, 9e-4])
def test_delays_far_from_those_of_training_are_refused(model, wrong_s):
    delay_s = ARRAYS["delay_s"].copy()
    delay_s[5] = np.where(np.isnan(delay_s[5]), np.nan, wrong_s)
    with pytest.raises(InputError, match=r"user number 5 .* unit of the delay column"):
        model.predict(Rays.from_arrays(**ARRAYS | {"delay_s": delay_s}))


@pytest.mark.filterwarnings("error")
def test_users_like_those_of_training_are_not_outside(model):
    model.predict(USERS)
    assert not model.outside(USERS).any()


@pytest.mark.parametrize(
    ("field", "change", "words"),
    [("delay_s", lambda x: 25 * x, "delays far outside"), ("zod_deg", lambda x: x - 45, "every zod well under")],
)
def test_rays_far_outside_training_are_flagged(model, field, change, words):
    changed = ARRAYS[field].copy()
    changed[5] = change(changed[5])
    rays = Rays.from_arrays(**ARRAYS | {field: changed})
    with pytest.warns(UserWarning, match="1 of 900 users .number 5,") as caught:
        loss_db = model.predict(rays)
    assert any(words in str(warning.message) for warning in caught)
    assert np.flatnonzero(model.outside(rays)).tolist() == [5]
    assert model.risk(rays).flagged[5]
    with pytest.raises(InputError, match="loss_db has shape"):
        model.risk(rays, loss_db[:1])


def test_a_loss_far_outside_training_is_flagged_by_a_released_bundle_too(monkeypatch, split):
    model, users = on_torch(ROOT / "tests/released/pathloss"), split.training.rays[:4]
    assert model.identity == "b25baf9de0524592bd964acd269a1ae6903293bbdb6751e70931cc334a7b6fa5"
    monkeypatch.setattr(model, "_predict", lambda engine, rays: np.float32([120, 260, 20, np.nan]))
    with pytest.warns(UserWarning, match=r"3 of 4 users \(number 1, 2, 3, from 0\) have a predicted loss far outside"):
        model.predict(users)
    assert model.outside(users).tolist() == [False, True, True, True]
    assert model.risk(users).flagged[1:].all()


def test_the_command_notes_a_user_far_outside_even_without_the_flag(bundle):
    table = "user_id,delay_ns,aod_deg,aoa_deg,zod_deg,zoa_deg\na,412.6,35,215,103,77\nb,30000,35,100,103,70"
    result = command("-m", "runtime", "predict", "--bundle", bundle, "--no-risk", stdin=table)
    assert (result.returncode, len(result.stdout.split())) == (0, 2)
    assert "2 users, 2 rays" in result.stderr
    assert "Note: 1 of 2 users (number 1, from 0)" in result.stderr


def test_generated_samples_follow_their_class_and_take_the_nearest_label(model, split):
    near, far = model.generate(80, 300, seed=0), model.generate(140, 300, seed=0)
    assert near.path_loss_db.mean() + 20 < far.path_loss_db.mean()
    scales = np.array(model.config.bin_scales_s)
    assert 0 <= far.mean_delay_s.min() <= (far.mean_delay_s / scales).max() <= 1
    closest = cdist(far.mean_delay_s / scales, split.training.mean_delay_s / scales, "cosine").argmin(1)
    assert (far.path_loss_db == split.training.path_loss_db[closest]).mean() > 0.99

    drawn = model.generate(145.5, 5)
    np.testing.assert_array_equal(model.generate(140, 5, drawn.seed).mean_delay_s, drawn.mean_delay_s)
    assert model.generate(140, 0).mean_delay_s.shape == (0, 60)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [((7, 1), "no class at 7 dB"), (("far", 1), "no class"), ((150, -1), "count"), ((150, 1, 0.5), "seed")],
)
def test_a_wrong_request_for_samples_is_refused(model, arguments, message):
    with pytest.raises(InputError, match=message):
        model.generate(*arguments)


def test_the_cvae_has_the_published_sizes_and_loss():
    cvae = CVAE(10, Settings().cvae_width)
    sizes = [(layer.in_features, layer.out_features) for layer in (*cvae.encoder[::2], *cvae.decoder[::2])]
    assert sizes == [(70, 310), (310, 300), (300, 4), (12, 300), (300, 300), (300, 60)]
    features, label = torch.rand(5, 60), torch.eye(10)[:5]
    mean, log_deviation = cvae.encoder(torch.cat([features, label], 1)).chunk(2, 1)
    posterior = torch.distributions.Normal(mean, log_deviation.exp())
    torch.manual_seed(0)
    entropy = torch.nn.functional.binary_cross_entropy(cvae.generate(posterior.rsample(), label), features) * 60
    divergence = torch.distributions.kl_divergence(posterior, torch.distributions.Normal(0, 1)).sum(1).mean()
    torch.manual_seed(0)
    torch.testing.assert_close(cvae.loss(features, label), entropy + divergence)


def test_scarce_classes_are_found_or_named(model):
    loss_db = np.repeat([85, 95, 105, 150, 180], [100, 100, 40, 20, 3])
    assert augment.scarce_classes(model.config, loss_db, None).tolist() == [7, 9]
    assert augment.scarce_classes(model.config, loss_db, [100, 80, 80]).tolist() == [0, 2]
    with pytest.raises(InputError, match="120 dB has no training user"):
        augment.scarce_classes(model.config, loss_db, [120])
    classes = model.config.class_of(loss_db)
    assert classes[augment.repeated(classes, np.array([4, 7, 9]), 6, 0)].tolist() == [7, 7, 7, 9, 9, 9]


@pytest.mark.parametrize(
    ("flags", "note"),
    [
        ("--preset paper --cvae-steps 2", "Added 119 samples for the classes at 150, 160, 170 dB"),
        ("--augment cvae --scarce 80 --scarce 90 --added 7", "Added 7 samples for the classes at 80, 90 dB"),
        ("--augment oversample --added 9", "Added 9 samples"),
        ("--augment cvae --min-db 110 --max-db 130", "No class is scarce"),
        ("--augment oversample --scarce 170 --share 0.001", "class at 170 dB with no user to repeat"),
        ("--risk-threshold 0.075", "above a distance of 0.075"),
    ],
)
def test_training_options(tmp_path, flags, note):
    arguments = ["train", "pathloss", "--out", tmp_path / "b", "--steps", 4, "--cvae-width", 8, *flags.split()]
    result = invoke(reference_app, *arguments)
    assert note in result.stderr
    assert "synthetic validation users" in result.stderr
    assert np.isfinite(on_torch(tmp_path / "b").predict(USERS)).all()


@pytest.mark.parametrize(
    ("flags", "change", "message"),
    [
        ({"augment": "cvae", "predictor": "rays"}, {}, "needs --predictor bins"),
        ({"augment": "cvae", "cvae_steps": 0}, {}, "needs --cvae-steps"),
        ({"augment": "cvae", "scarce": [7]}, {}, "no class starts at 7 dB"),
        ({"scarce": [150]}, {}, "need --augment"),
        ({"cvae_steps": 0, "cvae_width": 8}, {}, "--cvae-width 8 would have no effect"),
        ({"min_db": 180}, {}, "must be below"),
        ({}, {"path_loss_db": None}, "has no path_loss_db"),
        ({}, {"path_loss_db": np.r_[100, np.nan, np.ones(898)]}, "no path_loss_db for user number 1"),
        ({}, {"path_loss_db": -ARRAYS["path_loss_db"]}, "0 of 900 users.*A loss is positive"),
    ],
)
def test_a_wrong_training_is_refused(tmp_path, flags, change, message):
    np.savez(tmp_path / "a.npz", **{name: x for name, x in (ARRAYS | change).items() if x is not None})
    with pytest.raises(InputError, match=message):
        train("pathloss", tmp_path / "b", data=tmp_path / "a.npz", quiet=True, **flags)


def test_an_interrupted_training_resumes_exactly_and_gains_change_nothing(tmp_path, monkeypatch):
    np.savez(tmp_path / "plain.npz", **ARRAYS)
    np.savez(tmp_path / "gains.npz", **ARRAYS, gain_db=-ARRAYS["zod_deg"])
    flags = TINY | {"augment": "cvae", "quiet": True}
    train("pathloss", tmp_path / "whole", data=tmp_path / "plain.npz", **flags)
    forward = Predicting.forward
    with monkeypatch.context() as patch:
        patch.setattr(Predicting, "forward", lambda self, step: forward(self, step) if step.number < 2 else 1 / 0)
        with pytest.raises(ZeroDivisionError):
            train("pathloss", tmp_path / "parts", data=tmp_path / "gains.npz", **flags)
    train("pathloss", tmp_path / "parts", data=tmp_path / "gains.npz", resume=True, **flags)
    assert on_torch(tmp_path / "parts").identity == on_torch(tmp_path / "whole").identity


def test_a_model_without_a_generator_says_so(tmp_path):
    train("pathloss", tmp_path / "b", steps=1, cvae_steps=0, quiet=True)
    with pytest.raises(BundleError, match="no generator"):
        on_torch(tmp_path / "b").generate(150, 1)


def test_the_command_prints_a_line_for_each_user_without_torch(bundle, model):
    users = USERS[:40]
    columns = zip(np.repeat(np.arange(40, 0, -1), users.counts), *users.fields.values(), strict=True)
    table = "\n".join(",".join(map(str, row)) for row in [("user_id", *FIELDS), *columns])
    script = "import runpy, sys; sys.modules['torch'] = None; runpy.run_module('runtime', run_name='__main__')"
    result = command("-c", script, "predict", "--bundle", bundle, "--engine", "onnx", stdin=table)
    assert "trained on synthetic rays" in result.stderr
    assert re.fullmatch(r"(\d+\.\d\d\t[01]\n){40}", result.stdout)
    loss_db, flagged = np.loadtxt(result.stdout.splitlines()).T
    np.testing.assert_allclose(loss_db, model.predict(users), atol=0.006)
    np.testing.assert_array_equal(flagged, model.risk(users).flagged)

    result = command("-m", "runtime", "predict", "--bundle", bundle, stdin=table + "\n41,,,,,")
    assert (result.returncode, result.stdout) == (2, "")
    assert result.stderr.endswith(f"Row {users.counts.sum() + 2} has no ray for user 41. Leave out such rows.\n")


def test_memory_grows_by_little_more_than_the_rays(bundle, tmp_path):
    model, peaks = PathLoss.load(bundle, "onnx", threads=1), []
    for copies in (10, 30):
        np.savez(tmp_path / "a.npz", **{field: np.tile(ARRAYS[field], (copies, 1)) for field in FIELDS})
        tracemalloc.start()
        model.predict(runtime.read_rays(tmp_path / "a.npz"))
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert (peaks[1] - peaks[0]) / (20 * len(USERS)) < 400  # bytes a user


def test_an_area_is_held_out_whole():
    rays = synthetic_rays(5000)
    held, squares = area_split(rays, 3), (rays.position_m // 50) @ [1, 1000]
    assert random_split(rays, 3).sum() == 1000 <= held.sum() < 1100
    assert not np.isin(squares[held], squares[~held]).any()
    assert area_split(Rays.from_arrays(**ARRAYS | {"position_m": np.zeros((900, 2))}), 0) is None


def test_held_out_users_reach_no_model(monkeypatch):
    """Models stay the same, to the bit, when the held-out users become other users."""
    identities, trained = [], trials._trained

    def spy(*arguments):
        identities.append((model := trained(*arguments)).identity)
        return model

    monkeypatch.setattr(trials, "_trained", spy)
    monkeypatch.setattr(trials, "SPLITS", {"random": random_split})
    users = load_users(Settings(), lambda note: None)
    swapped = users[np.where(random_split(users[:400], 0), np.arange(400, 800), np.arange(400))]
    for rays in (users[:400], swapped):
        assert len(list(trials.run_trials(rays, 1, 0.002, boosting=False))) == 5
    assert identities[:5] == identities[5:]
    assert len(set(identities)) > 1


def test_the_figures_of_a_trial():
    true_db, errors = np.array([100, 100, 150, 180.0]), np.array([0, 0.15, -0.25, 0.04])
    risk = Risk(np.abs(errors) * 3, np.array([True, True, False, True]))
    found = metrics(trials.Trial("random", "MLP", 0, true_db, true_db * (1 + errors), risk))
    expected = {"error_percent": 11, "above_10": 2, "above_20": 1, "correlation": 1, "precision": 1 / 3, "recall": 0.5}
    expected |= {"users_100_db": 2, "error_percent_100_db": 7.5, "error_percent_170_db": 4}
    assert {name: found[name] for name in expected} == pytest.approx(expected)
    assert mean_over_seeds([1, 2, 3, 4, 5, np.nan], ".2f", interval=True) == "3.00 ± 1.96"


def test_the_page_runs(tmp_path, monkeypatch):
    """Its commands and its Python, with less training and timing."""
    pytest.importorskip("sklearn")
    page = (ROOT / "docs/pathloss.md").read_text("utf-8")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("bench.models.pathloss.boosting.TREES", 2)
    for name in ("rays.npz", "munich_rays.npz"):
        np.savez(name, **ARRAYS)
    (tmp_path / "users.csv").write_text(re.search(r"```csv\n(.*?)```", page, re.DOTALL)[1])
    apps = {"reference": reference_app, "export": export_app, "runtime": runtime_app, "bench": bench_app}
    shorter = {
        "train": "--steps 4 --cvae-steps 2 --cvae-width 8",
        "reproduce": "--seeds 2 --effort 0.002",
        "speed": "--users 3 --seconds 0.01",
    }
    printed = {}
    for line in re.findall(r"^python -m (.*)", page.replace("\\\n", ""), re.MULTILINE):
        package, *arguments = shlex.split(line, comments=True)
        printed[arguments[0]] = invoke(apps[package], *arguments, *shorter.get(arguments[0], "").split()).stdout
    assert len(printed["predict"].splitlines()) == 2
    assert all(name in printed["speed"] for name in ("onnx fp32", "torch fp32", "scikit-learn"))
    assert all(words in printed["reproduce"] for words in ("random split", "area split", "OpenStreetMap", "Published"))
    with open("results/results.csv") as file:
        assert len(list(csv.DictReader(file))) == 2 * 2 * len(trials.METHODS)
    assert all((tmp_path / f"results/{split}.png").stat().st_size for split in ("random", "area"))
    exec(re.search(r"```python\n(.*?)```", page, re.DOTALL)[1], names := {})
    assert names["samples"].mean_delay_s.shape == (100, 60)


def test_the_munich_rays_read_as_described():
    if not (path := SHARED / "data/rays/munich_rays.npz").exists():
        pytest.skip("needs the Munich rays")
    rays = runtime.read_rays(path)
    assert (len(rays), rays.counts.sum()) == (9949, 140_741)
    assert np.flatnonzero(mean_delays(rays).max(0) == 0).tolist() == [40, 41, 42, 43]
    assert len(load_users(Settings(data=path), Run().note)) == 9481
