"""The channel autoencoder: a learned constellation, its receivers and its channels."""

PUBLIC = {
    "Autoencoder": "runtime.models.autoencoder.model",
    "Adaptation": "runtime.models.autoencoder.adaptation",
} | dict.fromkeys(
    ("ScaledAWGN", "UniformGain", "RiceanGain", "RayleighGain", "RandomMixture"), "runtime.channels.unequalized"
)
