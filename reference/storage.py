"""A model in and out of a bundle."""

import hashlib
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

import safetensors.numpy
import safetensors.torch
import torch

from reference.deepsc import DeepSC, GuessHead
from reference.trials import make_golden
from reference.writer import IDENTITY, draft_bundle
from runtime.architecture import Precision, Shortcuts
from runtime.bundle import GOLDEN, TOKENIZER, WEIGHTS, Bundle, Manifest, TokenizerKind, graph_file


class Source(NamedTuple):
    """What a bundle is made from. `definition` is the tokenizer's, and `shortcuts` may be yet to be found."""

    model: DeepSC
    tokenizer: TokenizerKind | None
    definition: str
    provenance: dict[str, str]
    shortcuts: Shortcuts | None = None


def new_source(model: DeepSC, tokenizer: TokenizerKind, definition: str, origin: str) -> Source:
    identity = hashlib.sha256(_weights_file(model) + (model.config.model_dump_json() + definition).encode())
    return Source(model, tokenizer, definition, {"source": origin, IDENTITY: identity.hexdigest()})


def bundle_source(path: Path) -> Source:
    bundle = Bundle(path, graphs=False)
    manifest, definition = bundle.manifest, bundle.file(TOKENIZER).read_text("utf-8")
    return Source(load_model(bundle), manifest.tokenizer, definition, manifest.provenance, manifest.shortcuts)


def load_model(bundle: Bundle) -> DeepSC:
    """The bundle's model in fp32, ready for inference. The caller's random state is left alone."""
    manifest = bundle.manifest
    with torch.random.fork_rng([]):
        model = DeepSC(manifest.architecture)
        if manifest.shortcuts and manifest.shortcuts.guess_width:
            model.guess = GuessHead(manifest.architecture, manifest.shortcuts.guess_width)
    model.load_state_dict(safetensors.torch.load_file(bundle.file(WEIGHTS)))
    return model.eval().requires_grad_(False)


def _weights_file(model: torch.nn.Module) -> bytes:
    """The weights as safetensors. A tensor is stored in fp16 only where that loses nothing."""
    tensors = {name: t.half() if torch.equal(t.half().to(t.dtype), t) else t for name, t in model.state_dict().items()}
    return safetensors.torch.save({name: tensor.contiguous() for name, tensor in tensors.items()})


def save_bundle(
    source: Source, out: Path, graphs: Mapping[Precision, Mapping[str, bytes]] | None = None
) -> Path | None:
    """Write a bundle, with the given graphs of its stages. Returns where `out`'s old content was kept, if it was."""
    graphs = graphs or {}
    with draft_bundle(out) as draft:
        draft.write(WEIGHTS, _weights_file(source.model))
        draft.write(TOKENIZER, source.definition.encode())
        draft.write(GOLDEN, safetensors.numpy.save(make_golden(source.model)._asdict()))
        for precision, stages in graphs.items():
            for stage, graph in stages.items():
                draft.write(graph_file(precision, stage), graph)
        manifest = Manifest(
            architecture=source.model.config,
            shortcuts=source.shortcuts,
            tokenizer=source.tokenizer,
            graphs={precision: list(stages) for precision, stages in graphs.items()},
            provenance=source.provenance | {"torch": torch.__version__},
        )
        draft.seal(manifest)
        return draft.install()
