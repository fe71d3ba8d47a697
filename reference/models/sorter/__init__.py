"""The sorter: the demonstration task of minGPT (Karpathy, 2020)."""
