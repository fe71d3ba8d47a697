"""DeepSC, which `runtime.Link` runs."""
