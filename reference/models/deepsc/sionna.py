"""DeepSC as Sionna 2 blocks that pass gradients, to fine-tune a model through a Sionna channel."""

import copy
from collections.abc import Iterable
from os import PathLike
from pathlib import Path

import torch
from torch import Tensor, nn

from reference.bundle.checkpoint import new_checkpoint, read_checkpoint, save_bundle
from reference.models.deepsc.network import DeepSC
from reference.nn.losses import token_loss
from runtime.adapters.sionna import FramesBlock
from runtime.arrays import Array, from_pairs, resized, to_pairs
from runtime.errors import InputError
from runtime.frames import Frames
from runtime.models.deepsc.inputs import sendable, token_lengths
from runtime.text import framing
from runtime.text.chunking import encoded
from runtime.text.tokenizer import load_tokenizer
from runtime.text.tokens import PAD


class _Half(FramesBlock):
    """One end of a model. Its `parameters()` are that end's alone, and are made trainable."""

    def __init__(self, model: DeepSC, *parts: str) -> None:
        if not isinstance(model, DeepSC):
            raise InputError(f"model must be a reference.DeepSC, not {type(model).__name__}.")
        super().__init__(device=str(model.output.weight.device))
        self.parts = nn.ModuleDict({name: getattr(model, name) for name in parts}).requires_grad_()
        self._whole = (model,)  # in a tuple, so that it is no submodule

    @property
    def model(self) -> DeepSC:
        return self._whole[0]

    def _tokens(self, ids: Array) -> Tensor:
        tokens = torch.as_tensor(sendable(ids, self.model.config), device=self.model.output.weight.device)
        if not tokens[:, 1:].any():
            raise InputError("ids must hold at least one frame with BOS and EOS.")
        return tokens


class TrainableTransmitter(_Half):
    """Input: integer `[frames, positions]` with BOS, EOS and 0 as padding. Output: `Frames` on the model's device."""

    def __init__(self, model: DeepSC) -> None:
        super().__init__(model, "encoder", "channel_encoder")

    def call(self, ids: Array) -> Frames:
        tokens = self._tokens(ids)
        lengths, per_token = (tokens != PAD).sum(1), self.model.config.symbols_per_token
        values = torch.zeros((*tokens.shape, 2 * per_token), device=tokens.device)
        values[lengths > 0] = self.model.transmit(tokens[lengths > 0])  # an empty frame has no energy to divide by
        return Frames(from_pairs(values.flatten(1)), lengths * per_token)


class TrainableReceiver(_Half):
    """Input: equalised `Frames`, and the tokens that were sent.

    Output: logits `[frames, positions - 1, vocabulary]` for each token after the first, given those before it.
    """

    def __init__(self, model: DeepSC) -> None:
        super().__init__(model, "channel_decoder", "decoder", "output")

    def call(self, frames: Frames, ids: Array) -> Tensor:
        hidden, targets = self._hidden(frames, ids)
        return self.model.output(hidden).unflatten(0, targets.shape)

    def loss(self, frames: Frames, ids: Array) -> Tensor:
        """The mean cross-entropy of a token, in nats."""
        hidden, targets = self._hidden(frames, ids)
        return token_loss(self.model.output, hidden, targets.flatten())

    def _hidden(self, frames: Frames, ids: Array) -> tuple[Tensor, Tensor]:
        """The decoder's last states, and the tokens that they should predict."""
        tokens, config = self._tokens(ids), self.model.config
        lengths = torch.as_tensor(token_lengths(frames, config), device=tokens.device)
        if len(frames) != len(tokens) or (lengths != (tokens != PAD).sum(1)).any():
            raise InputError("ids must be the tokens that frames were made from, but their lengths differ.")
        symbols = torch.as_tensor(frames.finite_symbols(), device=tokens.device)
        values = to_pairs(resized(symbols, tokens.shape[1] * config.symbols_per_token))
        memory = self.model.cross_attention(values.unflatten(1, (tokens.shape[1], -1)))
        return self.model.hidden(tokens[:, :-1], memory, lengths), tokens[:, 1:]


class TrainableLink(nn.Module):
    """A bundle's model as a `transmitter` and a `receiver` block, which can be saved as a new bundle."""

    def __init__(self, bundle: str | PathLike[str], device: str = "cpu") -> None:
        super().__init__()
        self._source = read_checkpoint(Path(bundle), "deepsc")
        self._tokenizer = load_tokenizer(self._source.tokenizer, self._source.definition)
        model = self._source.model.to(device)
        self.transmitter = TrainableTransmitter(model)
        self.receiver = TrainableReceiver(model)

    def tokenize(self, texts: Iterable[str]) -> Tensor:
        """int32 `[frames, positions]` on the CPU. A long text gives several frames, and an empty one none."""
        ids, counts = encoded(self._tokenizer, texts)
        return torch.from_numpy(framing.split(ids, counts[counts > 0], self._source.model.config.max_tokens)[0])

    def save(self, out: str | PathLike[str]) -> Path | None:
        """Write a bundle for `python -m export deepsc --bundle OUT` to add graphs to.

        Returns where `out`'s old content was kept, if it was.
        """
        source, model = self._source, copy.deepcopy(self._source.model).cpu().eval().requires_grad_(False)
        if not all(parameter.isfinite().all() for parameter in model.parameters()):
            raise InputError("The weights hold NaN or infinity, so nothing was saved. Lower the learning rate.")
        origin = f"{source.provenance.get('source', 'a bundle')}, fine-tuned"
        tuned = new_checkpoint(model, source.tokenizer, source.definition, origin)
        return save_bundle(tuned._replace(shortcuts=source.shortcuts), Path(out))
