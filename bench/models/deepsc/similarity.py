"""Sentence similarity: the cosine between two sentences' mean last-layer vectors."""

import hashlib
import json
import os
import threading
from collections import OrderedDict, defaultdict
from collections.abc import Sequence
from typing import Any

import numpy as np

from runtime.errors import InputError

ALIASES = {"bert": "google-bert/bert-base-uncased", "sbert": "sentence-transformers/all-MiniLM-L6-v2"}
_REMEMBERED = 32_768  # sentences
_BATCH_TOKENS = {"cpu": 2048, "cuda": 32_768}


def model_name(given: str) -> str:
    return ALIASES.get(given.lower(), given)


def _load(name: str) -> tuple[Any, Any]:
    """The tokenizer and the encoder. The library's long report on weights for other tasks is kept back."""
    os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")  # read on import; a download would report on this machine
    from transformers import AutoModel, AutoTokenizer, logging

    verbosity = logging.get_verbosity()
    logging.set_verbosity_error()
    try:
        tokenizer = AutoTokenizer.from_pretrained(name, trust_remote_code=False)
        model, report = AutoModel.from_pretrained(name, trust_remote_code=False, output_loading_info=True)
    finally:
        logging.set_verbosity(verbosity)
    if missing := sorted(key for key in report["missing_keys"] if "pooler" not in key):
        raise ValueError(f"it lacks weights, such as {missing[0]}")
    if set(tokenizer.get_vocab()) <= set(tokenizer.all_special_tokens):  # the library makes one up
        raise ValueError("it has no tokenizer files")
    if len(tokenizer) > (rows := model.get_input_embeddings().num_embeddings):
        raise ValueError(f"its tokenizer has {len(tokenizer):,} tokens and its weights {rows:,}")
    return tokenizer, model.get_encoder() if model.config.is_encoder_decoder else model


def _is_sentence_transformer(name: str) -> bool:
    from transformers.utils import cached_file

    try:
        return name.startswith("sentence-transformers/") or bool(cached_file(name, "modules.json"))
    except OSError:
        return False


class Embedder:
    """A Hugging Face model, by name or folder.

    The mean leaves out marks such as [CLS] and [SEP], except for a model of the sentence-transformers library,
    which was trained with them. A sentence is embedded once, and again only after 32,768 others.
    """

    def __init__(self, given: str) -> None:
        self._name = model_name(given)
        try:
            self._open(self._name)
            self._computed(["Whatever loads must also embed a sentence."])
        except Exception as error:  # the libraries raise a dozen kinds on a damaged or unsuitable model
            cause = str(error).strip().partition("\n")[0].rstrip(".")
            raise InputError(
                f"The similarity model {self._name} cannot be loaded: {cause}. Give --similarity the name or the "
                "folder of a whole text model, or leave it out."
            ) from None

    def __reduce__(self) -> tuple[Any, ...]:
        return Embedder, (self._name,)  # a cluster's worker fetches its own

    def _open(self, name: str) -> None:
        from bench.engines import best_device

        self._device = best_device()
        self._tokenizer, model = _load(name)
        self._model = model.to(self._device).float().eval().requires_grad_(False)
        self._with_marks = _is_sentence_transformer(name)
        self._most = min(self._tokenizer.model_max_length, getattr(model.config, "max_position_embeddings", 512), 512)
        self._vectors: OrderedDict[str, np.ndarray] = OrderedDict()
        self._lock = threading.Lock()  # PyTorch uses all cores for one call

    def fingerprint(self) -> str:
        """A hash of the weights and the vocabulary, since a name or a folder may come to hold another model."""
        digest = hashlib.sha256(json.dumps(self._tokenizer.get_vocab(), sort_keys=True).encode())
        for name, tensor in sorted(self._model.state_dict().items()):
            if "pooler" not in name:  # unused, and drawn at random where the file has none
                digest.update(tensor.cpu().numpy().tobytes())
        return digest.hexdigest()[:16]

    def embed(self, texts: Sequence[str]) -> np.ndarray:
        """`[texts, width]` of length 1, or 0 for a text with no words."""
        with self._lock:
            if new := [text for text in dict.fromkeys(texts) if text not in self._vectors]:
                self._vectors.update(self._computed(new))
            for text in texts:
                self._vectors.move_to_end(text)
            vectors = np.array([self._vectors[text] for text in texts])
            while len(self._vectors) > _REMEMBERED:
                self._vectors.popitem(last=False)
        return vectors

    def _computed(self, texts: list[str]) -> dict[str, np.ndarray]:
        """A batch holds sentences of one length, so no work goes into padding."""
        import torch

        encoded = self._tokenizer(
            texts, truncation=True, max_length=self._most, return_special_tokens_mask=True, split_special_tokens=True
        )
        ids = encoded["input_ids"]
        marks = encoded["special_tokens_mask"]
        vectors = dict.fromkeys(texts, np.zeros(self._model.config.hidden_size, np.float32))
        by_length = defaultdict(list)
        for i in range(len(texts)):
            if not all(marks[i]):
                by_length[len(ids[i])].append(i)
        for length, members in by_length.items():
            size = max(1, _BATCH_TOKENS[self._device] // length)
            for batch in (members[start : start + size] for start in range(0, len(members), size)):
                tokens, marked = (torch.tensor([x[i] for i in batch], device=self._device) for x in (ids, marks))
                states = self._model(input_ids=tokens, attention_mask=torch.ones_like(tokens)).last_hidden_state
                sums = (states if self._with_marks else states * (1 - marked[:, :, None])).sum(1)
                units = torch.nn.functional.normalize(sums).cpu().numpy()
                vectors |= {texts[i]: vector.copy() for i, vector in zip(batch, units, strict=True)}
        return vectors

    def compare(self, sent: Sequence[str], received: Sequence[str]) -> dict[str, np.ndarray]:
        """Each sent sentence's similarity to what was received, and to what was received for another one."""
        ours, theirs = np.split(self.embed([*sent, *received]).astype(np.float64), 2)
        ring = np.random.default_rng(0).permutation(len(sent))
        others = np.roll(ring, 1)[np.argsort(ring)]
        return {"similarity": (ours * theirs).sum(1), "similarity_shuffled": (ours * theirs[others]).sum(1)}
