"""DeepSC's commands."""

from pathlib import Path
from typing import Annotated

import typer

from runtime import console
from runtime.bundle.manifest import default_path
from runtime.channels import AnyChannel, Cascade, Channel
from runtime.channels.fading import Equalizer
from runtime.channels.quantizer import Quantizer
from runtime.channels.table import channels_of, named_channel
from runtime.cli import program
from runtime.cli.options import (
    Beam,
    BundlePath,
    EngineName,
    EnginePrecision,
    LengthPenalty,
    TextFile,
    Texts,
    Threads,
    given_search,
    given_texts,
)
from runtime.decoding.search import Search
from runtime.errors import InputError
from runtime.frames import Frames
from runtime.models.deepsc.link import Link
from runtime.radio import recordings
from runtime.radio.recordings.layout import require_count
from runtime.radio.recordings.sigmf import Datatype
from runtime.radio.recordings.writing import check_destination

MAX_RECORDED_CHARACTERS = 64_000_000

Bits = Annotated[int | None, typer.Option(help="Quantise the transmitted I and Q to 2 to 12 bits.")]

app = program.application()


@app.command()
def send(
    text: Texts = None,
    file: TextFile = None,
    channel: Annotated[str, typer.Option(help=f"{', '.join(channels_of(Channel))} or none.")] = "awgn",
    snr: Annotated[float | None, typer.Option(help="Es/N0 in dB, from -100 to inf; by default 12.")] = None,
    equalizer: Annotated[Equalizer | None, typer.Option(help="Zero-forcing (the default) or MMSE.")] = None,
    seed: Annotated[int | None, typer.Option(help="For the noise. By default one is drawn and reported.")] = None,
    bits: Bits = None,
    beam: Beam = 1,
    length_penalty: LengthPenalty = 0.0,
    bundle: BundlePath = default_path("deepsc"),
    engine: EngineName = "auto",
    precision: EnginePrecision = None,
    threads: Threads = None,
) -> None:
    """Send texts through DeepSC over a noisy channel. Prints one received line for each."""
    texts = given_texts(text, file)
    search = given_search(beam, length_penalty, Search())
    if channel.lower() == "none":
        program.refuse_beside("--channel none", snr=snr, seed=seed, equalizer=equalizer)
    noisy: AnyChannel | None = named_channel(channel, 12.0 if snr is None else snr, seed, equalizer or "zf")
    noisy = noisy if bits is None else Cascade(Quantizer(bits), noisy)
    link = Link.load(bundle, engine, precision=precision, threads=threads)
    link.announce(noisy or "no channel", "frame lengths known")
    for received in link.stream(texts, noisy, search.beam, search.length_penalty):
        print(console.printable(received))


@app.command()
def transmit(
    out: Annotated[Path, typer.Option(help="A .npy, .npz or .mat file, or else the stem of a SigMF pair.")],
    text: Texts = None,
    file: TextFile = None,
    datatype: Annotated[Datatype, typer.Option(help="SigMF's type of sample.")] = "cf32_le",
    sample_rate: Annotated[float | None, typer.Option(help="Symbols a second, for SigMF's metadata.")] = None,
    frequency: Annotated[float | None, typer.Option(help="The carrier in Hz, for SigMF's metadata.")] = None,
    bits: Bits = None,
    bundle: BundlePath = default_path("deepsc"),
    engine: EngineName = "auto",
    precision: EnginePrecision = None,
    threads: Threads = None,
) -> None:
    """Write DeepSC's symbols for texts to a recording. Prints its files."""
    lines = given_texts(text, file)
    stages = Cascade(None if bits is None else Quantizer(bits))
    check_destination(out, datatype, sample_rate, frequency)
    texts, characters = [], 0
    for line in lines:
        texts.append(line)
        require_count(out, len(texts))
        if (characters := characters + len(line)) > MAX_RECORDED_CHARACTERS:
            raise InputError(f"A recording holds at most {MAX_RECORDED_CHARACTERS:,} characters. Use several.")
    link = Link.load(bundle, engine, precision=precision, threads=threads)
    tokens, text_index = link.tokenize(texts)
    if not tokens.any():
        raise InputError("There is no text to transmit.")
    require_count(out, len(tokens), tokens.shape[1] * link.config.symbols_per_token)
    sent = link.transmit_tokens(tokens)
    frames = stages(Frames(sent.symbols, sent.lengths, text_index))
    files = recordings.write_recording(
        out, frames, link, datatype=datatype, sample_rate_hz=sample_rate, frequency_hz=frequency
    )
    link.announce(f"texts: {len(texts):,}, frames: {len(frames):,}, symbols: {frames.lengths.sum():,}")
    print(*(console.printable(str(path)) for path in files), sep="\n")


@app.command()
def receive(
    recording: Annotated[Path, typer.Argument(help="A SigMF pair, a .npy, .npz or .mat file, or raw complex64.")],
    layout: Annotated[
        Path | None, typer.Option(help="The transmitted recording, where RECORDING holds samples alone.")
    ] = None,
    keep_scale: Annotated[
        bool, typer.Option("--keep-scale", help="Leave the samples' scale alone. By default a gain is removed.")
    ] = False,
    beam: Beam = 1,
    length_penalty: LengthPenalty = 0.0,
    bundle: BundlePath = default_path("deepsc"),
    engine: EngineName = "auto",
    precision: EnginePrecision = None,
    threads: Threads = None,
) -> None:
    """Decode a recording with DeepSC. Prints one line for each text."""
    search = given_search(beam, length_penalty, Search())
    link = Link.load(bundle, engine, precision=precision, threads=threads)
    frames = recordings.read_recording(recording, link, layout=layout, keep_scale=keep_scale)
    link.announce("frame lengths known")
    for received in link.receive(frames, search.beam, search.length_penalty):
        print(console.printable(received))
