"""Other ways to run the same model, to be timed beside our engines."""
