"""DeepSC: text sent as learned symbols."""

DEFAULT = True
PUBLIC = {"Link": "runtime.models.deepsc.link"}
