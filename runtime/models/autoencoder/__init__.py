"""The channel autoencoder: a learned constellation and its receivers."""

PUBLIC = {"Autoencoder": "runtime.models.autoencoder.model", "Adaptation": "runtime.models.autoencoder.adaptation"}
