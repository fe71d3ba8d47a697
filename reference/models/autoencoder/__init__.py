"""The channel autoencoder of Raghuram et al. (ICLR 2023): networks, training and few-shot adaptation."""
