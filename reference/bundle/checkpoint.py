"""A model in and out of a bundle."""

import hashlib
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

import safetensors.numpy
import safetensors.torch
import torch

from reference.bundle.writer import draft_bundle
from reference.nn.network import Network
from runtime.bundle import Bundle
from runtime.bundle.config import Precision, Shortcuts
from runtime.bundle.manifest import GOLDEN, IDENTITY, TOKENIZER, WEIGHTS, Manifest, TokenizerKind, graph_file
from runtime.catalog import part


class Checkpoint(NamedTuple):
    """What a bundle is made from: a `Network`, and its tokenizer's `definition`. `shortcuts` may be yet to be found."""

    model: Any
    tokenizer: TokenizerKind | None
    definition: str
    provenance: dict[str, str]
    shortcuts: Shortcuts | None = None


def new_checkpoint(model: Network, tokenizer: TokenizerKind | None, definition: str, origin: str) -> Checkpoint:
    """The checkpoint of a model that no bundle holds yet. One with no text has no tokenizer and an empty definition."""
    model.cpu()
    identity = hashlib.sha256(_weights_file(model) + (model.config.model_dump_json() + definition).encode())
    return Checkpoint(model, tokenizer, definition, {"source": origin, IDENTITY: identity.hexdigest()})


def read_checkpoint(path: Path, model: str | None = None) -> Checkpoint:
    bundle = Bundle(path, graphs=False, model=model)
    manifest = bundle.manifest
    definition = bundle.file(TOKENIZER).read_text("utf-8") if manifest.tokenizer else ""
    return Checkpoint(load_model(bundle), manifest.tokenizer, definition, manifest.provenance, manifest.shortcuts)


def load_model(bundle: Bundle) -> Any:
    """The bundle's `Network` in fp32, ready for inference. The caller's random state is left alone."""
    manifest = bundle.manifest
    with torch.random.fork_rng([]):
        model = part("reference", manifest.architecture.model, "network").NETWORK(manifest.architecture)
        model.expect(manifest.shortcuts or Shortcuts())
    model.load_state_dict(safetensors.torch.load_file(bundle.file(WEIGHTS)))
    return model.eval().requires_grad_(False)


def _weights_file(model: torch.nn.Module) -> bytes:
    """The weights as safetensors. A tensor is stored in fp16 only where that loses nothing."""

    def stored(tensor: torch.Tensor) -> torch.Tensor:
        exact = tensor.is_floating_point() and torch.equal(tensor.half().to(tensor.dtype), tensor)
        return (tensor.half() if exact else tensor).clone(memory_format=torch.contiguous_format)

    return safetensors.torch.save({name: stored(tensor) for name, tensor in model.state_dict().items()})


def save_bundle(
    checkpoint: Checkpoint, out: Path, graphs: Mapping[Precision, Mapping[str, bytes]] | None = None
) -> Path | None:
    """Write a bundle, with the given graphs of its stages. Returns where `out`'s old content was kept, if it was."""
    graphs = graphs or {}
    with draft_bundle(out) as draft:
        draft.write(WEIGHTS, _weights_file(checkpoint.model))
        if checkpoint.tokenizer:
            draft.write(TOKENIZER, checkpoint.definition.encode())
        draft.write(GOLDEN, safetensors.numpy.save(checkpoint.model.golden()))
        for name, content in checkpoint.model.files().items():
            draft.write(name, content)
        for precision, stages in graphs.items():
            for stage, graph in stages.items():
                draft.write(graph_file(precision, stage), graph)
        manifest = Manifest(
            architecture=checkpoint.model.config,
            shortcuts=checkpoint.shortcuts,
            tokenizer=checkpoint.tokenizer,
            graphs={precision: list(stages) for precision, stages in graphs.items()},
            provenance=checkpoint.provenance | {"torch": torch.__version__},
        )
        draft.seal(manifest)
        return draft.install()
