"""Frames in files: SigMF for radios, `.npy` and `.npz` for NumPy, and `.mat` for MATLAB."""

from runtime.recordings.reading import read_recording
from runtime.recordings.writing import write_recording

__all__ = ["read_recording", "write_recording"]
