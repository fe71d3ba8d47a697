"""The sorter's measurements."""
