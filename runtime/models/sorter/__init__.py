"""The sorter: a decoder that reads digits and writes them in order."""

PUBLIC = {"Sorter": "runtime.models.sorter.sorter"}
