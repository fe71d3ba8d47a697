"""Frames in files: SigMF for radios, `.npy` and `.npz` for NumPy, and `.mat` for MATLAB."""

from runtime.radio.recordings.reading import read_recording
from runtime.radio.recordings.writing import write_recording

__all__ = ["read_recording", "write_recording"]
