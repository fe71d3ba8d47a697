"""Users' files: read within limits, and written so that a failure loses nothing."""
