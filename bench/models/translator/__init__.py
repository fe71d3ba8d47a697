"""The translator's measurements."""
