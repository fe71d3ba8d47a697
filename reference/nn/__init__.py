"""What the models are built from in PyTorch: the Transformer, its losses, and the stages that export reads."""
