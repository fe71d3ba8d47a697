"""A model's weights in and out of a bundle."""

import safetensors.torch
import torch

from reference.deepsc import DeepSC, GuessHead
from runtime.bundle import WEIGHTS, Bundle


def load_model(bundle: Bundle) -> DeepSC:
    """The bundle's model in fp32, ready for inference. The caller's random state is left alone."""
    manifest = bundle.manifest
    with torch.random.fork_rng([]):
        model = DeepSC(manifest.architecture)
        if manifest.shortcuts.guess_width:
            model.guess = GuessHead(manifest.architecture, manifest.shortcuts.guess_width)
    model.load_state_dict(safetensors.torch.load_file(bundle.file(WEIGHTS)))
    return model.eval().requires_grad_(False)


def weights_file(model: torch.nn.Module) -> bytes:
    """The weights as safetensors. A tensor is stored in fp16 only where that loses nothing."""
    tensors = {name: t.half() if torch.equal(t.half().to(t.dtype), t) else t for name, t in model.state_dict().items()}
    return safetensors.torch.save({name: tensor.contiguous() for name, tensor in tensors.items()})
