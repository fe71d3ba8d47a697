"""The autoencoder's baselines, sweep, published tables and speed."""
