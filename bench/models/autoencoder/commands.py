"""`python -m bench reproduce autoencoder` and `python -m bench speed autoencoder`."""

from pathlib import Path
from typing import Annotated

from typer import Option

from bench.engines import AnyEngine, open_model
from runtime.bundle.manifest import default_path
from runtime.cli import options
from runtime.cli.program import refuse_beside
from runtime.errors import InputError

_SIZES = (5, 10, 20, 30, 40, 50, 1000)
_TUNED_SIZES = (10, 50)

Sizes = list[int] | None


def reproduce(
    out: Annotated[Path, Option(file_okay=False, help="The folder for the results.")],
    pair: Annotated[list[str] | None, Option(help="Such as awgn-uniform; by default the five published.")] = None,
    data: Annotated[Path | None, Option(help="A measured channel to adapt to, in place of the pairs.")] = None,
    bundle: Annotated[Path | None, Option(help="The model to adapt, in place of one trained here.")] = None,
    samples: Annotated[Sizes, Option(min=1, max=10_000, help="Samples a class; by default 5 to 50, and 1000.")] = None,
    fine_tune: Annotated[
        Sizes, Option(min=0, max=10_000, help="Sizes to fine-tune at, or 0; by default those of 10 and 50.")
    ] = None,
    trials: Annotated[int | None, Option(min=1, max=1000, help="By default 10; 50 for mixtures, 20 for data.")] = None,
    slow_trials: Annotated[int, Option(min=1, help="For over 100 samples a class, and retraining on mixtures.")] = 3,
    test_symbols: Annotated[int, Option(min=1, max=10**7, help="For each trial; with data, at most.")] = 300_000,
    preset: Annotated[str | None, Option(help="The training schedule: default, paper or paper-adam.")] = None,
    steps: Annotated[int | None, Option(min=1, help="Shorten or lengthen that schedule.")] = None,
    fine_tune_epochs: Annotated[int, Option(min=1, help="Of the channel model.")] = 200,
    seed: Annotated[int, Option(min=0, help="For the training and the trials.")] = 123,
) -> None:
    """Score few-shot adaptation beside Raghuram et al. Lists take repeated options."""
    from bench.models.autoencoder.published import DEFAULT_PAIRS, PAIRS

    pairs = list(dict.fromkeys(name.lower() for name in pair or DEFAULT_PAIRS))
    if unknown := [name for name in pairs if name not in PAIRS]:
        raise InputError(f"There is no pair {unknown[0]!r}. Choose from {', '.join(PAIRS)}.")
    if pair and data:
        raise InputError("Give either --pair or --data, not both.")
    if fine_tune and 0 in fine_tune and any(fine_tune):
        raise InputError("--fine-tune 0 asks for no fine-tuning, and cannot go with other sizes.")
    if bundle and not (pair or data):
        raise InputError("Say what to adapt --bundle to, with --pair or --data.")
    from bench.models.autoencoder.experiment import Protocol
    from bench.models.autoencoder.reproduce import reproduce_tables
    from reference.training.settings import choose_settings

    settings = choose_settings("autoencoder", preset, None, {"seed": seed} | ({"steps": steps} if steps else {}))
    sizes = sorted(set(samples or _SIZES))
    tuned = sorted(set(fine_tune) - {0} if fine_tune else set(_TUNED_SIZES) & set(sizes) or sizes[:1])
    protocol = Protocol(settings, sizes, tuned, trials, slow_trials, test_symbols, fine_tune_epochs)
    reproduce_tables(protocol, pairs, bundle, data, out)


def speed(
    bundle: options.BundlePath = default_path("autoencoder"),
    engine: AnyEngine = "auto",
    precision: options.EnginePrecision = None,
    peer: Annotated[list[str] | None, Option(help="eager or compiled; by default eager, and both on a GPU.")] = None,
    batch: Annotated[
        Sizes, Option(min=1, max=1 << 26, help="By default 1, 256, 16384 and 2^20, or on a GPU 2^24.")
    ] = None,
    seconds: Annotated[float | None, Option(help="How long to time each cell; by default 0.3.")] = None,
    long_run: Annotated[
        int | None, Option(min=100, help="Only count the errors of this many messages, and watch the memory.")
    ] = None,
) -> None:
    """Time adaptation, and each receiver beside PyTorch."""
    from runtime.models.autoencoder.model import Autoencoder

    if unknown := set(peer or []) - {"eager", "compiled"}:
        raise InputError(f"There is no peer {min(unknown)!r}. Choose from eager, compiled.")
    if long_run:
        refuse_beside("--long-run", peer=peer, batch=batch, seconds=seconds)
    model = open_model(Autoencoder, bundle, engine, precision).announce()
    from bench.models.autoencoder.speed import measure_long_run, measure_speed

    if long_run:
        return measure_long_run(model, long_run)
    gpu = model.device == "cuda"
    peers = list(dict.fromkeys(peer or ["eager", "compiled"][: 1 + gpu]))
    batches = sorted(set(batch or [1, 256, 16384, 1 << 20 + 4 * gpu]))
    return measure_speed(model, bundle, peers, batches, 0.3 if seconds is None else seconds)
