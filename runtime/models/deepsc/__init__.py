"""DeepSC: text sent as learned symbols."""

PUBLIC = {
    "Link": "runtime.models.deepsc.link",
    "Quantizer": "runtime.channels.quantizer",
    "RecordingWarning": "runtime.errors",
    "read_recording": "runtime.radio.recordings",
    "write_recording": "runtime.radio.recordings",
}
