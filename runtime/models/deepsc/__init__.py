"""DeepSC: text sent as learned symbols."""

PUBLIC = {
    "Link": "runtime.link",
    "Quantizer": "runtime.quantizer",
    "RecordingWarning": "runtime.errors",
    "read_recording": "runtime.recordings",
    "write_recording": "runtime.recordings",
}
