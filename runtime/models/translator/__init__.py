"""The translator: an encoder and a decoder with no channel between them."""

PUBLIC = {"Translator": "runtime.models.translator.translator"}
