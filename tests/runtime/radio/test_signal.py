"""What reading makes of samples that a radio has scaled, shifted or lost."""

import json

import numpy as np
import pytest

from bench.workload import SAMPLES
from runtime import AWGN, Cascade, InputError, Quantizer, Rayleigh, RecordingWarning
from runtime.radio.recordings import read_recording, write_recording
from runtime.radio.recordings.signal import find_gain
from tests.runtime.radio.recorded import TEXTS, assert_same, edit, samples


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("bits", [None, 2, 3, 8])
@pytest.mark.parametrize("texts", [["Yes."], TEXTS])
def test_an_unchanged_recording_is_not_rescaled(link, tmp_path, texts, bits):
    frames = Cascade(bits and Quantizer(bits))(link.transmit(texts))
    write_recording(tmp_path / "air", frames, link)
    assert_same(read_recording(tmp_path / "air", link), frames)


@pytest.mark.parametrize("gain", [1e-6, 0.5, 3, 3e4])
@pytest.mark.parametrize(("texts", "snr_db"), [(TEXTS, np.inf), (TEXTS[:1], np.inf), (TEXTS, 15)])
def test_a_gain_is_removed_unless_the_scale_is_kept(link, tmp_path, texts, snr_db, gain):
    noisy = AWGN(snr_db, seed=0)(link.transmit(texts))
    scaled = noisy.with_symbols(noisy.symbols * np.float32(gain))
    write_recording(tmp_path / "air.npz", scaled, link)
    with pytest.warns(RecordingWarning, match="gain of .* was removed"):
        assert link.receive(read_recording(tmp_path / "air.npz", link)) == texts
    assert_same(read_recording(tmp_path / "air.npz", link, keep_scale=True), scaled)


@pytest.mark.parametrize("channel", [AWGN(-3, 0), AWGN(3, 0), Rayleigh(3, 0), Rayleigh(12, 0, fading="symbol")])
def test_noise_and_deep_fades_are_not_taken_for_a_gain(link, channel):
    noisy = channel(link.transmit(SAMPLES.read_text("utf-8").splitlines()[:100]))
    assert find_gain(noisy, link) == 1
    assert find_gain(noisy.with_symbols(noisy.symbols * 0.2), link) == pytest.approx(0.2, rel=0.07)


@pytest.mark.parametrize(
    ("dropped", "labelled", "received", "note"),
    [
        (0, True, ["", "Two.", "", "Four."], "Missing: text 1 of 4"),
        (1, True, ["One.", "", "", "Four."], "Missing: text 2 of 4"),
        (1, False, ["One.", "", "", "Four."], "Missing: text 2 of 4"),
        (2, True, ["One.", "Two.", "", "Four."], "Missing: text 3 of 4"),
    ],
)
def test_a_lost_annotation_moves_no_line(link, tmp_path, dropped, labelled, received, note):
    def drop(content):
        del content["annotations"][dropped]
        for annotation in [] if labelled else content["annotations"]:
            annotation["core:label"] = "mine"

    _, meta = write_recording(tmp_path / "air", link.transmit(["One.", "Two.", "", "Four."]), link)
    edit(meta, drop)
    with pytest.warns(RecordingWarning, match=note):
        assert link.receive(read_recording(meta, link)) == received


def test_a_frame_of_zeros_is_no_text(link, sent, tmp_path):
    write_recording(tmp_path / "air", sent.with_symbols(sent.symbols * np.float32([0, 1, 1, 1, 1, 1])[:, None]), link)
    with pytest.warns(RecordingWarning, match="only zeros in 1 of 6 frames.*Missing: text 1 of 4"):
        assert link.receive(read_recording(tmp_path / "air", link)) == ["", *TEXTS[1:]]


@pytest.fixture
def captured(link, sent, tmp_path):
    """Reads a radio's own SigMF capture of the frames, with `before` and `after` other samples around them."""
    write_recording(tmp_path / "air", sent, link)

    def read(before=0, after=0, captures=(), offset=0):
        np.pad(sent.symbols[sent.mask], (before, after), constant_values=1).tofile(tmp_path / "radio.sigmf-data")
        about = {"core:datatype": "cf32_le", "core:offset": offset}
        (tmp_path / "radio.sigmf-meta").write_text(json.dumps({"global": about, "captures": captures}))
        return read_recording(tmp_path / "radio", link, layout=tmp_path / "air")

    return read


def test_a_layout_starts_at_the_first_capture(captured, sent):
    late = [{"core:sample_start": 100}]
    assert_same(captured(before=100, captures=late), sent)
    assert_same(captured(captures=late, offset=100), sent)
    with pytest.raises(InputError, match=r"856 samples.* 956 samples"):
        captured(captures=late)
    with pytest.raises(InputError, match="50 samples lost before sample 80"):
        captured(captures=[{"core:global_index": 0}, {"core:sample_start": 80, "core:global_index": 130}])


def test_a_capture_may_run_on_only_where_its_frames_are_in_place(captured, sent):
    with pytest.warns(RecordingWarning, match="What follows the last frame was left out"):
        assert_same(captured(after=40), sent)
    with pytest.raises(InputError, match=r"859 samples.* 856 samples"):
        captured(before=3)


def test_shifted_samples_of_the_right_size_are_doubtful(link, sent, tmp_path):
    samples(lambda x: np.roll(x, 3))(*write_recording(tmp_path / "air", sent, link))
    with pytest.warns(RecordingWarning, match="doubtful"):
        read_recording(tmp_path / "air", link)
