"""DeepSC: text sent as learned symbols."""

PUBLIC = {"Link": "runtime.link"}
