"""`reproduce pathloss` and `speed pathloss`."""

from importlib.util import find_spec
from pathlib import Path
from typing import Annotated

import typer

from bench.outputs import Outputs
from bench.speed.race import Seconds
from runtime import console
from runtime.bundle.manifest import default_path
from runtime.cli import options
from runtime.errors import InputError

DataOption = Annotated[Path | None, typer.Option(help="A .npz, .mat or CSV of rays.", show_default="synthetic rays")]


def _has_peer() -> bool:
    if not (found := find_spec("sklearn") is not None):
        console.note('scikit-learn is left out. Install it with: pip install ".[peers]"')
    return found


def reproduce(
    out: Annotated[Path, typer.Option(file_okay=False, help="A folder for the tables and plots.")],
    data: DataOption = None,
    seeds: Annotated[int, typer.Option(min=1, max=100, help="Trials of each method.")] = 5,
    effort: Annotated[float, typer.Option(help="Scales every method's steps or trees.")] = 1.0,
    credit: Annotated[str, typer.Option(help="The data's credit, printed with the tables and on the plots.")] = "",
) -> None:
    """Score CVAE augmentation. It is compared with none, oversampling and boosting, on random users and on areas."""
    if not 0 < effort <= 100:
        raise InputError("--effort must be above 0 and at most 100.")
    from bench.models.pathloss.metrics import PUBLISHED, report, results_file
    from bench.models.pathloss.plots import plot_split
    from bench.models.pathloss.splits import SPLITS
    from bench.models.pathloss.trials import run_trials
    from reference.models.pathloss.settings import Settings
    from reference.models.pathloss.users import load_users

    outputs = Outputs(out, "reproduce pathloss")
    names = ["results.md", "results.csv", *(f"{split}.png" for split in SPLITS)]
    outputs.claim(names, ours=outputs.begins_with("results.csv", b"split,method,seed,users,"))
    rays = load_users(Settings(data=data), console.note)
    out.mkdir(parents=True, exist_ok=True)
    trials = list(run_trials(rays, seeds, effort, _has_peer()))
    caption = console.printable(f"Data: {data.name if data else 'synthetic rays'}. {credit}".strip())
    splits = {split: [x for x in trials if x.split == split] for split in dict.fromkeys(x.split for x in trials)}
    means = f"Means over {seeds} seeds, with 95% intervals" if seeds > 1 else "One seed"
    protocol = (
        f"{means}, at effort {effort:g}. A predictor learns from a tenth of the training users unless it says all."
    )
    print(text := "\n\n".join([caption, protocol, *map(report, splits.values()), PUBLISHED]))
    outputs.write("results.md", f"{text}\n".encode(errors="backslashreplace"))
    outputs.write("results.csv", results_file(trials))
    for split, own in splits.items():
        outputs.write(f"{split}.png", plot_split(own, caption))
    console.note(f"The tables, each seed's figures and the plots are in {out}.")


def speed(
    bundle: options.BundlePath = default_path("pathloss"),
    data: DataOption = None,
    engine: Annotated[list[str] | None, typer.Option(help="May be repeated; by default auto and torch.")] = None,
    precision: options.EnginePrecision = None,
    users: Annotated[
        list[int] | None, typer.Option(min=1, max=1_000_000, help="Users in a call; by default 1, 1000 and 100000.")
    ] = None,
    seconds: Seconds = 1.0,
    peer: Annotated[bool, typer.Option(help="Also train and time scikit-learn's boosting.")] = True,
) -> None:
    """Time path-loss prediction. The rays are in memory, and the risk flag is on and off."""
    from bench.engines import STANDARD, open_model
    from bench.machine import describe_machine
    from bench.models.pathloss.speed import our_system, peer_system, time_systems
    from reference.models.pathloss.settings import Settings
    from reference.models.pathloss.users import load_users
    from runtime.models.pathloss.model import PathLoss

    models = [open_model(PathLoss, bundle, name, precision) for name in engine or ["auto", STANDARD]]
    config = models[0].config
    rays = load_users(Settings(data=data, min_db=config.min_db, max_db=config.max_db), console.note)
    systems = {f"{model.engine} {model.precision}": our_system(model) for model in models}
    if peer and _has_peer():
        systems["scikit-learn"] = peer_system(rays, config.risk_references)
    print("; ".join(f"{name} {fact}" for name, fact in describe_machine().items()))
    name = console.printable(data.name) if data else "Synthetic rays"
    print(f"{name}: {rays.counts.mean():.1f} rays a user; the flag searches {config.risk_references:,} users.\n")
    print(time_systems(systems, rays, sorted(set(users or [1, 1000, 100_000])), seconds))
