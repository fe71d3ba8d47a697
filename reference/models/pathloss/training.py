"""Path loss from rays: the CVAE, more samples of scarce classes if asked for, the predictor and its risk flag."""

import numpy as np
import torch

from reference.bundle.checkpoint import Checkpoint, new_checkpoint
from reference.models.pathloss import augment
from reference.models.pathloss.calibration import risk_threshold
from reference.models.pathloss.network import PathLossNetwork, RayPredictor
from reference.models.pathloss.settings import PRESETS, Settings
from reference.models.pathloss.tasks import Labelled, Predicting, Reconstructing
from reference.models.pathloss.users import Split, Users, load_users, split_users
from reference.training import Run, Schedule
from runtime.models.pathloss.config import HIGH_ERROR, MAX_REFERENCES, Config
from runtime.models.pathloss.features import ray_features, unit_rows
from runtime.models.pathloss.rays import Rays

__all__ = ["PRESETS", "Settings", "train", "train_on"]


def train(settings: Settings, run: Run) -> Checkpoint:
    return train_on(load_users(settings, run.note), settings, run)


def train_on(rays: Rays, settings: Settings, run: Run) -> Checkpoint:
    """A model that has seen these users and no others. A tenth of them only validate it and calibrate its flag."""
    split = split_users(rays, settings.share, settings.seed)
    network = _untrained(split, settings)
    scarce = augment.scarce_classes(network.config, split.training.path_loss_db, settings.scarce)
    if network.cvae:
        classes = np.eye(len(network.config.classes_db), dtype=np.float32)
        training, validation = (
            Labelled(_scaled(users, network.config).clip(max=1), classes[network.config.class_of(users.path_loss_db)])
            for users in (split.training, split.validation)
        )
        steps = settings.cvae_steps or -(-settings.steps // 2)
        task = Reconstructing(network.cvae, training, validation, settings.batch, settings.seed)
        run.fit("cvae", task, Schedule(steps, settings.learning_rate / 5, warmup=steps // 20, decay=0.5, validations=4))
        network.cpu()
    errors = _fit_predictor(network, split, scarce, settings, run)
    _calibrate(network, split.validation, errors > HIGH_ERROR, settings, run)
    run.note(
        f"Mean error {errors.mean():.2%} on {len(errors):,} {'' if settings.data else 'synthetic '}validation users, "
        f"{(errors > HIGH_ERROR).sum():,} of them above {HIGH_ERROR:.0%}."
    )
    return new_checkpoint(network, None, "", f"trained on {settings.data.name if settings.data else 'synthetic rays'}")


def _scaled(users: Users, config: Config) -> np.ndarray:
    return users.mean_delay_s / np.array(config.bin_scales_s, np.float32)


def _untrained(split: Split, settings: Settings) -> PathLossNetwork:
    """A network with the scales and the references of the training users."""
    users = split.training
    delay_s = users.rays.fields["delay_s"]
    peaks_s = users.mean_delay_s.max(0)
    config = Config(
        predictor=settings.predictor or ("bins" if settings.augment == "cvae" else "rays"),
        generator=settings.cvae_steps != 0,
        cvae_width=settings.cvae_width,
        synthetic=settings.data is None,
        min_db=settings.min_db,
        max_db=settings.max_db,
        references=min(len(users.rays), MAX_REFERENCES),
        risk_references=min(split.taught, MAX_REFERENCES),
        delay_range_s=(float(delay_s.min()), float(delay_s.max())),
        bin_scales_s=np.where(peaks_s > 0, peaks_s, peaks_s.max()).tolist(),
    )
    network = PathLossNetwork(config)
    features = _scaled(users, config)[:MAX_REFERENCES]
    network.references.copy_(torch.from_numpy(unit_rows(features)))
    network.reference_db.copy_(torch.from_numpy(users.path_loss_db[:MAX_REFERENCES]))
    if isinstance(network.predictor, RayPredictor):
        network.predictor.each.standardize(torch.from_numpy(ray_features(next(users.rays.batches(1 << 18)))))
    else:
        network.predictor.head.standardize(torch.from_numpy(features))
    return network


def _fit_predictor(
    network: PathLossNetwork, split: Split, scarce: np.ndarray, settings: Settings, run: Run
) -> np.ndarray:
    """Train the predictor, and return its error for each validation user."""
    config = network.config
    everyone, validation = (
        Labelled(users.rays if config.predictor == "rays" else _scaled(users, config), users.path_loss_db)
        for users in (split.training, split.validation)
    )
    count = settings.added or -(-split.taught // 3)
    rows = np.arange(split.taught)
    if settings.augment == "oversample":
        own_classes = config.class_of(everyone.targets[rows])
        for lacking in np.setdiff1d(scarce, own_classes):
            run.note(f"--share leaves the class at {config.classes_db[lacking]} dB with no user to repeat.")
        scarce = np.intersect1d(scarce, own_classes)
        rows = np.append(rows, augment.repeated(own_classes, scarce, count, settings.seed))
    training = Labelled(everyone.inputs[rows], everyone.targets[rows])
    if settings.augment == "cvae" and len(scarce):
        made = augment.generated(network, scarce, count, settings.seed)
        training = Labelled(np.r_[training.inputs, made.inputs], np.r_[training.targets, made.targets])
    if settings.augment != "none":
        edges = ", ".join(str(config.classes_db[number]) for number in scarce)
        added = f"Added {len(training.targets) - split.taught:,} samples for the classes at {edges} dB."
        run.note(added if edges else "No class is scarce and has users, so no samples were added. See --scarce.")
    task = Predicting(network.predictor, training, validation, settings.batch, settings.seed)
    schedule = Schedule(
        settings.steps, settings.learning_rate, warmup=settings.steps // 20, decay=0.9, weight_decay=0.2
    )
    run.fit("predictor", task, schedule)
    with torch.no_grad():
        return task.cpu().errors(validation).numpy()


def _calibrate(network: PathLossNetwork, users: Users, high: np.ndarray, settings: Settings, run: Run) -> None:
    """Normalise distances by the largest among the validation users, and choose the threshold on those users."""
    features = torch.from_numpy(_scaled(users, network.config))
    distance = torch.cat(list(map(network.distance, features.split(256)))).numpy().clip(0)
    scale = max(float(distance.max()), 0.01)
    distance = distance / scale
    threshold = risk_threshold(distance, high) if settings.risk_threshold is None else settings.risk_threshold
    network.config = network.config.model_copy(update={"distance_scale": scale, "risk_threshold": threshold})
    flagged = distance > threshold
    run.note(
        f"The risk flag, above a distance of {threshold:.3g}, marks {flagged.sum():,} validation users "
        f"and finds {(flagged & high).sum():,} of those with a high error."
    )
