"""`python -m reference adapt`."""

from pathlib import Path
from typing import Annotated, Literal

import numpy as np
from typer import Argument, Option

from reference.bundle.checkpoint import load_model, new_checkpoint, save_bundle
from reference.bundle.writer import require_destination
from reference.models.autoencoder.settings import Method
from runtime import console
from runtime.bundle import Bundle
from runtime.cli import program
from runtime.errors import InputError
from runtime.io.files import replace_keeping
from runtime.models.autoencoder.measured import Measurement

app = program.application()


def _save_plot(path: Path, content: bytes) -> None:
    """Nothing shows that a file with other content is ours and unchanged, so it is kept."""
    if kept := replace_keeping(path, content):
        console.note(f"What {path} held before is now at {kept}.")


@app.command()
def adapt(
    bundle: Annotated[Path, Argument(help="A trained autoencoder.")],
    data: Annotated[Path, Option(help="Labelled samples of the new channel: a folder of .mat files, or a .npz.")],
    out: Annotated[Path, Option(help="The adapted bundle to write. It keeps the graphs of the first.")],
    method: Annotated[Method, Option(help="affine is the paper's; auto takes the best by cross-validation.")] = "auto",
    kl_weight: Annotated[
        float | None, Option("--lambda", help="The weight of the KL term; by default the best of 1e-5 to 100.")
    ] = None,
    objective: Annotated[
        Literal["discriminative", "generative"] | None,
        Option(help="What the affine fit makes likely: messages, which is the default, or symbols."),
    ] = None,
    hard: Annotated[bool, Option("--hard", help="Transform each input by its likeliest component alone.")] = False,
    samples_per_class: Annotated[int, Option(min=1, help="Draw this many where there are more.")] = 1000,
    seed: Annotated[int, Option(min=0, help="For that draw.")] = 0,
    plot: Annotated[
        Path | None, Option(dir_okay=False, help="Draw the decision regions in this .png, .pdf or .svg file.")
    ] = None,
) -> None:
    """Adapt an autoencoder's receiver to a new channel. A few samples of each message suffice."""
    from reference.models.autoencoder.adapting import Adapter

    if plot and plot.suffix.lower() not in (".png", ".pdf", ".svg"):
        raise InputError("--plot must name a .png, .pdf or .svg file.")
    if method in ("channel-model", "gaussian", "rescale") and objective == "discriminative":
        raise InputError(f"The method {method} has no discriminative objective. Leave out --objective.")
    require_destination(out)
    opened = Bundle(bundle, model="autoencoder")
    network = load_model(opened)
    graphs = {precision: opened.graphs(precision) for precision in opened.manifest.graphs}
    adapter = Adapter(network, objective == "generative", hard)
    samples = Measurement(data, network.config).samples(adapter.trained.points)
    if np.bincount(samples.messages).max() > samples_per_class:
        samples = samples.shuffled(np.random.default_rng(seed)).first(samples_per_class)
    adapted = adapter.adapt(samples, method, kl_weight)
    if adapted.errors:
        rates = ", ".join(f"{name} {rate:.3g}" for name, rate in adapted.errors.items())
        console.note(f"Held-out error rates: {rates}.")
    else:
        rate = adapter.wrong(adapted.adaptation, samples).mean()
        console.note(f"Error rate on the samples that it was fitted to: {rate:.3g}.")
    if adapted.kl_weight is not None:
        console.note(f"The affine parameters are those of lambda {adapted.kl_weight:g}.")
    console.note(f"From {len(samples):,} samples, the bundle gets the {adapted.choice} receiver.")
    network.store(adapted.adaptation)
    origin = opened.manifest.provenance.get("source", "trained").partition(", adapted")[0]
    if kept := save_bundle(new_checkpoint(network, None, "", f"{origin}, adapted ({adapted.choice})"), out, graphs):
        console.note(f"What {out} held before is now at {kept}.")
    if not graphs:
        console.note(f"To run it, add its graphs with: python -m export autoencoder --bundle {out}")
    if plot:
        from reference.models.autoencoder.plot import plot_regions

        _save_plot(plot, plot_regions(adapter, adapted, samples, plot.suffix[1:].lower()))
    print(console.printable(str(out)))
