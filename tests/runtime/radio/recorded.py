"""The texts that the recordings hold, and ways to change and compare recordings."""

import json

import numpy as np

TEXTS = ["The vote will take place tomorrow.", "", "We agree, and " * 20 + "that is all.", "Zoë agrees."]


def edit(meta, change):
    content = json.loads(meta.read_text())
    change(content)
    meta.write_text(json.dumps(content))


def assert_same(found, frames, count=None, tolerance=0):
    assert found.lengths.tolist() == frames.lengths[:count].tolist()
    assert found.text_index.tolist() == frames.text_index[:count].tolist()
    expected = frames.symbols[:count][frames.mask[:count]]
    np.testing.assert_allclose(found.symbols[found.mask], expected, rtol=0, atol=tolerance)


def about(name, value):
    return lambda data, meta: edit(meta, lambda content: content["global"].update({name: value}))


def samples(change):
    return lambda data, meta: change(np.fromfile(data, np.complex64)).tofile(data)
