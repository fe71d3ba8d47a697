"""The translator: the Transformer of Vaswani et al. (2017), on parallel text."""
