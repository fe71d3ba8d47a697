"""The autoencoder's whole link as one Triton kernel."""
