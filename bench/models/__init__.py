"""What is measured of each model. Whatever serves all models finds a model's parts by its name."""
