"""`python -m bench train`: DeepSC's training step beside a plain loop."""

from pathlib import Path
from typing import Annotated

import typer

from bench.speed.race import Seconds, markdown, race
from runtime import console


def train(
    data: Annotated[Path, typer.Option(help="A corpus, as for training.")],
    preset: Annotated[list[str] | None, typer.Option(help="By default default, public and small.")] = None,
    batch: Annotated[int | None, typer.Option(help="By default the preset's.")] = None,
    seconds: Seconds = 15.0,
) -> None:
    """Time DeepSC's training beside a plain loop. That has the same model and loss, in fp32 on padded batches."""
    from bench.engines import best_device
    from bench.models.deepsc.plain_training import our_steps, plain_steps
    from bench.speed.worker import peak_memory
    from reference.training.settings import choose_settings

    flags = {"data": data} | ({} if batch is None else {"batch": batch})
    chosen = {name: choose_settings("deepsc", name, None, flags) for name in preset or ("default", "public", "small")}
    rows: list[tuple[object, ...]] = [("Preset", "Batch", "Ours, frames/s", "Plain loop, frames/s", "Times faster")]
    for name, settings in chosen.items():
        console.note(f"Timing the {name} preset on the {best_device()}.")
        times = race({steps: steps(settings, best_device()) for steps in (our_steps, plain_steps)}, seconds)
        ours, plain = (settings.batch * len(own) / sum(own) for own in times.values())
        rows.append((name, settings.batch, f"{ours:,.0f}", f"{plain:,.0f}", f"{ours / plain:.2f}"))
    print(markdown(rows))
    console.note(f"Peak memory with both in one process: {peak_memory() / 1e6:,.0f} MB.")


COMMANDS = [train]
