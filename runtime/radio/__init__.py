"""Frames on their way to and from a radio."""
