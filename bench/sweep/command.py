"""`python -m bench sweep`."""

from pathlib import Path
from typing import Annotated, Literal

import typer
from typer import Option

from bench.engines import AnyEngine
from bench.sweep.ranges import parse_numbers
from bench.sweep.run import check_settings, require_runner, run_sweep
from bench.sweep.settings import Settings
from bench.workload import default_bundle
from runtime import console
from runtime.bundle.manifest import default_path
from runtime.catalog import DEFAULT_MODEL, part
from runtime.channels import Channel, SymbolChannel
from runtime.channels.fading import Equalizer, Fading
from runtime.channels.table import channels_of
from runtime.cli.options import LengthPenalty

Many = list[str] | None


def _items(given: Many) -> list[str]:
    return [item.strip().lower() for text in given or [] for item in text.split(",")]


def sweep(
    out: Annotated[Path, Option(help="The folder for the results. A sweep that was begun there is resumed.")],
    bundle: Annotated[
        list[Path] | None,
        Option(help=f"A model to sweep; by default {default_path(DEFAULT_MODEL)}, exported if missing."),
    ] = None,
    data: Annotated[Path | None, Option(help="A text file or a test_data.pkl; by default 200 sentences.")] = None,
    channel: Annotated[
        Many,
        Option(
            help=f"By default awgn. For text: {', '.join(channels_of(Channel))} or none. "
            f"For a constellation: {', '.join(channels_of(SymbolChannel))}."
        ),
    ] = None,
    snr: Annotated[Many, Option(help="Es/N0 in dB: 6, or 0,3,inf, or START:STOP:STEP; by default 0:18:3.")] = None,
    beam: Annotated[Many, Option(help="Beam widths; by default 1, which is greedy.")] = None,
    bits: Annotated[Many, Option(help="Quantise the sent I and Q to 2 to 12 bits, or none.")] = None,
    baseline: Annotated[
        Many,
        Option(
            help="For text, ldpc or turbo (the sionna extra); for a constellation, qam (the default), optimal or none."
        ),
    ] = None,
    repeats: Annotated[int, Option(help="Draws of noise for each sentence.")] = 1,
    samples: Annotated[
        int | None, Option(help="How many to send; by default all sentences, or a million messages.")
    ] = None,
    seed: Annotated[int, Option(help="For the noise and the fading.")] = 0,
    equalizer: Annotated[Equalizer, Option(help="Zero-forcing or MMSE.")] = "zf",
    fading: Annotated[Fading, Option(help="One gain for each frame or for each symbol.")] = "frame",
    length_penalty: LengthPenalty = 0.0,
    similarity: Annotated[
        str | None,
        Option(
            help="Also score meaning (the similarity extra): bert, sbert, or a Hugging Face model's name or folder."
        ),
    ] = None,
    huffman_data: Annotated[
        Path | None, Option(help="Texts to fit the baselines' Huffman code on; by default --data itself.")
    ] = None,
    protocol: Annotated[
        Literal["standard", "public"],
        Option(help="public follows the public DeepSC code, whose SNR labels are 3 dB or more in its favour."),
    ] = "standard",
    engine: AnyEngine = "auto",
    precision: Annotated[Many, Option(help="fp32, fp16 or int8; by default the engine's own.")] = None,
    scheduler: Annotated[str | None, Option(help="The address of a Dask scheduler (the cluster extra).")] = None,
    plots: Annotated[bool, Option(help="Write a PNG and a PDF file for each metric.")] = True,
) -> None:
    """Measure BLEU or the error rate against SNR, as CSV and plots.

    --bundle may be repeated. So may --channel, --snr, --beam, --bits, --baseline and --precision, which also take
    values with commas between. Every combination is measured.
    """
    axes = {
        "channels": _items(channel),
        "snr_db": parse_numbers("--snr", snr or []),
        "beams": parse_numbers("--beam", beam or []),
        "bits": [n for item in _items(bits) for n in ([None] if item == "none" else parse_numbers("--bits", [item]))],
        "baselines": _items(baseline),
        "precisions": _items(precision),
    }
    settings = Settings(
        bundles=bundle or [Path()],
        data=data,
        repeats=repeats,
        samples=samples,
        seed=seed,
        equalizer=equalizer,
        fading=fading,
        length_penalty=length_penalty,
        similarity=similarity,
        huffman_data=huffman_data,
        protocol=protocol,
        engine=engine,
        **{name: values for name, values in axes.items() if values},
    )
    if not bundle:  # an export takes a while, so mistakes are looked for first
        require_runner(scheduler)
        study = part("bench", DEFAULT_MODEL, "sweep").STUDY
        check_settings(study, settings, out)
        if not default_path(DEFAULT_MODEL).exists():
            study.check_models(settings)
        settings = settings.model_copy(update={"bundles": (default_bundle(None),)})
    try:
        done = run_sweep(settings, out, scheduler=scheduler, plots=plots, progress=True)
    except KeyboardInterrupt:
        console.note("Interrupted. The same command resumes.")
        raise typer.Exit(130) from None
    print(done.table, console.printable(done.caption), sep="\n\n")
    console.note(f"Measured in {done.seconds:.2f} s, after loading. The results are in {out}.")
