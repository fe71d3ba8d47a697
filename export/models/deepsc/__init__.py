"""DeepSC's export: the shipped model, the public code's checkpoints, and shortcuts to decoding."""
