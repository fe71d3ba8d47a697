"""DeepSC's training settings and presets."""

from pathlib import Path
from typing import Any, Self

from pydantic import Field, field_validator, model_validator

from reference.models.deepsc.texts import find_texts
from reference.training.sequences import TransformerSettings
from reference.training.settings import Overruled
from runtime.bundle import Bundle
from runtime.channels import Channel
from runtime.channels.table import channels_of
from runtime.text.corpus import is_pickle


class Settings(TransformerSettings):
    data: Path | None = Field(
        default=None, description="A text file, a Europarl folder or archive, or a .pkl; by default NLTK's Europarl."
    )
    start: Path | None = Field(default=None, description="A bundle to fine-tune. It decides sizes and tokenizer.")
    channel: str = Field(default="rayleigh", description=f"One of {', '.join(channels_of(Channel))}.")
    faded: float = Field(ge=0, le=1, description="The share of frames that the channel fades; the others get AWGN.")
    least_gain: float = Field(ge=0, le=1, description="Deeper fades are raised to this |h|^2.")
    snr_low: float = Field(ge=-50, le=100, description="Each frame's Es/N0 is uniform from this many dB...")
    snr_high: float = Field(ge=-50, le=100, description="...to this many.")
    quiet_frames: float = Field(ge=0, le=1, description="The share of frames with 12 dB more than that.")
    shortened: float = Field(ge=0, le=1, description="The share of batches whose frames are cut short.")
    replaced: float = Field(ge=0, le=1, description="The most of a frame's tokens to replace by random ones.")
    scrambled: float = Field(ge=0, le=1, description="The share of frames where that may be all tokens.")
    direct_loss: float = Field(ge=0, description="The weight of guessing each token from its own symbols alone.")
    information: float = Field(default=0.0, ge=0, description="The weight of mutual information; the paper has 0.0009.")
    symbols_per_token: int = Field(default=8, description="Complex symbols sent for each token.")
    channel_encoder_width: int = Field(default=256, description="The channel encoder's hidden size.")
    channel_decoder_width: int = Field(default=512, description="The channel decoder's hidden size.")

    @field_validator("channel")
    @classmethod
    def _known(cls, name: str) -> str:
        if name.lower() not in channels_of(Channel):
            raise ValueError(f"choose from {', '.join(channels_of(Channel))}")
        return name.lower()

    @model_validator(mode="after")
    def _rising(self) -> Self:
        if self.snr_low > self.snr_high:
            raise ValueError(f"snr_low ({self.snr_low:g}) is above snr_high ({self.snr_high:g})")
        return self

    def overruled(self) -> dict[str, Overruled]:
        found: dict[str, Overruled] = {}
        if self.channel == "awgn":
            found |= dict.fromkeys(("faded", "least_gain"), Overruled(0, "the awgn channel does not fade"))
        elif not self.faded:
            reason = "with --faded 0, every frame gets AWGN"
            found |= {"channel": Overruled("awgn", reason), "least_gain": Overruled(0, reason)}
        if self.scrambled == 1:
            found["replaced"] = Overruled(1, "with --scrambled 1, all tokens of any frame may be replaced")
        if self.start:
            manifest = Bundle(self.start, graphs=False, model="deepsc").manifest
            sizes = manifest.architecture.model_dump()
            for name, value in (sizes | sizes["layer"] | {"tokenizer": manifest.tokenizer}).items():
                if name in Settings.model_fields:
                    found[name] = Overruled(value, f"the --start bundle decides it, and has {value}")
        elif self.data and is_pickle(self.data):
            reason = "a .pkl holds the words of the vocab.json beside it"
            found |= {"tokenizer": Overruled("words", reason), "vocabulary": Overruled(None, reason)}
        return found

    def fingerprint(self) -> dict[str, Any]:
        """Version 0.3.0 trained on test and validation files too, so a run of it that had any is another run."""
        settings = super().fingerprint()
        if self.data and find_texts(self.data).held_out:
            settings["data"] += " without its test and validation files"
        return settings


PRESETS: dict[str, dict[str, Any]] = {
    "default": dict(
        steps=30_000, batch=512, learning_rate=1.5e-3, warmup=1 / 30, decay=0.6, weight_decay=0.05, dropout=0,
        vocabulary=8192, max_tokens=31, encoder_layers=4, decoder_layers=4, width=128, heads=8, feed_forward=512,
        faded=0.5, least_gain=0.02, snr_low=0, snr_high=11, quiet_frames=0.15,
        shortened=0.1, replaced=0.2, scrambled=0.2, direct_loss=0.15,
    ),
    "small": dict(
        steps=6000, batch=48, learning_rate=3e-3, warmup=0.05, vocabulary=2048, validations=10,
        encoder_layers=1, decoder_layers=2, width=96, heads=4, feed_forward=256, channel_decoder_width=256,
        snr_low=4, snr_high=14, direct_loss=0.5,
    ),
    # The public code's labels of 5 to 10 dB are 3 dB below Es/N0.
    "public": dict(
        steps=41_400, batch=128, optimizer="adam", learning_rate=1e-4, warmup=0, decay=0, weight_decay=5e-4, clip=0,
        dropout=0.1, tokenizer="words", vocabulary=1 << 20, faded=1, least_gain=0, snr_low=8, snr_high=13,
        quiet_frames=0, shortened=0, replaced=0, scrambled=0, direct_loss=0,
    ),
    "fine-tune": dict(steps=2000, batch=64, learning_rate=2e-4, warmup=0.05, validations=10),
}  # fmt: skip
