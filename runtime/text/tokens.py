"""The token ids that every vocabulary starts with: padding, and the beginning and the end of a sequence."""

PAD = 0
BOS = 1
EOS = 2
