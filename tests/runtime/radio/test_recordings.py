"""The recordings' formats: writing them, reading them, and refusing damaged ones."""

import errno
import os
import shutil
import warnings
from unittest.mock import Mock

import numpy as np
import pytest
import scipy.io
import torch
from hypothesis import given
from hypothesis import strategies as st

from runtime import AWGN, Frames, InputError, RecordingWarning
from runtime.radio.recordings import layout, read_recording, write_recording
from tests.conftest import command, open_link
from tests.runtime.radio.recorded import TEXTS, about, assert_same, edit, samples

NAMES = ["air", "air.npy", "air.npz", "AIR.MAT"]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("on the air é")


@pytest.mark.filterwarnings("ignore:.*doubtful")
@pytest.mark.parametrize("name", NAMES)
@given(tokens=st.lists(st.integers(0, 31), min_size=1, max_size=5).filter(any))
def test_any_frames_come_back_exactly(link, folder, name, tokens):
    empty = Frames(np.zeros((len(tokens), 256), complex), 8 * np.array(tokens), np.arange(len(tokens)) // 2)
    frames = AWGN(0, seed=0)(empty)
    write_recording(folder / name, frames, link)
    assert_same(read_recording(folder / name, link), frames)


@pytest.mark.parametrize(("datatype", "scale", "tolerance"), [("cf32_le", 1, 0), ("ci16_le", 8, 2e-4)])
def test_the_sigmf_package_finds_it_valid_and_reads_the_frames(link, sent, tmp_path, datatype, scale, tolerance):
    sigmf = pytest.importorskip("sigmf")
    tensors = sent.with_symbols(torch.tensor(sent.symbols))
    files = write_recording(tmp_path / "a.1", tensors, link, datatype=datatype, sample_rate_hz=1e6, frequency_hz=2.4e9)
    assert [file.name for file in files] == ["a.1.sigmf-data", "a.1.sigmf-meta"]
    with warnings.catch_warnings(action="error"):
        opened = sigmf.fromfile(files[1])
        opened.validate()
    assert (opened.get_global_field("core:sample_rate"), opened.get_captures()[0]["core:frequency"]) == (1e6, 2.4e9)
    assert [note["core:sample_count"] for note in opened.get_annotations()] == sent.lengths.tolist()
    last = opened.get_annotations()[-1]
    samples = opened.read_samples(last["core:sample_start"], last["core:sample_count"])
    np.testing.assert_allclose(scale * samples, sent.symbols[-1, : sent.lengths[-1]], rtol=0, atol=tolerance)
    opened.add_annotation(3, 5, {"core:label": "a burst"})
    files[1].write_text(opened.dumps(), "utf-8-sig", newline="\r\n")
    for file in files:
        assert_same(read_recording(file, link), sent, tolerance=tolerance)


@pytest.mark.parametrize(
    ("datatype", "dtype", "gain", "zero"),
    [("cf64_be", ">f8", 1 / 8, 0), ("ci32_le", "<i4", 2**28, 0), ("ci8", "i1", 16, 0), ("cu8", "u1", 16, 128)],
)
def test_other_types_of_sample_are_read(link, sent, tmp_path, datatype, dtype, gain, zero):
    data, meta = write_recording(tmp_path / "air", sent, link, datatype="ci16_le")
    (sent.symbols[sent.mask].view(np.float32) * gain + zero).astype(dtype).tofile(data)
    edit(meta, lambda content: content["global"].update({"core:datatype": datatype}))
    assert_same(read_recording(meta, link), sent, tolerance=0.09 if gain == 16 else 1e-6)


def test_integers_clip_a_huge_frame_and_leave_the_others(link, sent, tmp_path):
    faded = sent.with_symbols(sent.symbols * np.float32([1, 1, 1, 1, 1, 1e37])[:, None])
    with pytest.warns(RecordingWarning, match="clips"):
        write_recording(tmp_path / "air", faded, link, datatype="ci16_le")
    assert link.receive(read_recording(tmp_path / "air", link))[:3] == TEXTS[:3]


@pytest.mark.parametrize("name", NAMES)
def test_another_models_recording_is_refused(link, sent, odd, tmp_path, name):
    write_recording(tmp_path / name, sent, link)
    with pytest.raises(InputError, match="made with another model"):
        read_recording(tmp_path / name, open_link(odd, "onnx-fp32"))


@pytest.mark.filterwarnings("ignore:.*kept as")
@pytest.mark.parametrize("name", ["cut", "cut.npy"])
@given(share=st.floats(0.2, 0.999))
def test_a_truncated_recording_gives_its_whole_frames(link, sent, folder, name, share):
    data, _ = write_recording(folder / name, sent, link)
    size = int(share * data.stat().st_size)
    data.write_bytes(data.read_bytes()[:size])
    ends = 8 * np.cumsum(sent.lengths) if name == "cut" else 128 + sent.symbols[0].nbytes * np.arange(1, 7)
    whole = int((ends <= size).sum())
    with pytest.warns(RecordingWarning, match=f"holds {whole} of 6 frames whole") as told:
        assert_same(read_recording(folder / name, link), sent, whole)
    named = {1: "Missing: texts 2 to 4 of 4.", 2: "Missing: texts 3 to 4 of 4.", 5: "whole. Missing: text 4 of 4."}
    assert named.get(whole, "Incomplete: text 3 of 4. Missing: text 4 of 4.") in str(told[0].message)


def test_a_part_of_a_split_recording_gives_its_own_frames(link, sent, tmp_path):
    data, meta = write_recording(tmp_path / "air", sent, link)
    data.write_bytes(data.read_bytes()[80:])
    edit(meta, lambda content: content["global"].update({"core:offset": 10}))
    with pytest.warns(RecordingWarning, match="Missing: text 1 of 4"):
        assert link.receive(read_recording(meta, link)) == TEXTS[1:]


def test_a_file_saved_again_by_matlab_is_read(link, sent, tmp_path):
    write_recording(tmp_path / "air.mat", sent, link)
    saved = {name: x for name, x in scipy.io.loadmat(tmp_path / "air.mat").items() if not name.startswith("__")}
    assert (saved["symbols"].shape, saved["lengths"].shape) == (sent.symbols.shape, (6, 1))
    changed = {"symbols": saved["symbols"].astype(complex) + 0.01, "lengths": saved["lengths"].T * 1.0, "o": {"a": 1}}
    scipy.io.savemat(tmp_path / "air.mat", saved | changed)
    assert link.receive(read_recording(tmp_path / "air.mat", link)) == TEXTS


@pytest.mark.parametrize("source", NAMES)
def test_samples_alone_take_their_layout_from_the_transmitted_recording(link, sent, tmp_path, source):
    write_recording(tmp_path / source, sent, link)
    stream = sent.symbols[sent.mask]
    np.save(tmp_path / "rows.npy", np.asfortranarray(sent.symbols.astype(">c16")))
    np.save(tmp_path / "stream.npy", stream)
    scipy.io.savemat(tmp_path / "row.mat", {"y": stream})
    scipy.io.savemat(tmp_path / "column.mat", {"symbols": stream[:, None], "snr": 3})
    stream.tofile(tmp_path / "sink.cfile")
    stream.tofile(tmp_path / "radio.sigmf-data")
    (tmp_path / "radio.sigmf-meta").write_text('{"global": {"core:datatype": "cf32_le"}}')
    for name in ("rows.npy", "stream.npy", "row.mat", "column.mat", "radio", "sink.cfile"):
        assert_same(read_recording(tmp_path / name, link, layout=tmp_path / source), sent)
        with pytest.raises(InputError, match="--layout"):
            read_recording(tmp_path / name, link)


def test_names_in_capitals_are_read(link, sent, tmp_path):
    data, meta = write_recording(tmp_path / "air", sent, link)
    about("core:datatype", "CF32_LE")(data, meta)
    data.rename(tmp_path / "B.SIGMF-DATA"), meta.rename(tmp_path / "B.SIGMF-META")
    (file,) = write_recording(tmp_path / "air.npz", sent, link)
    np.savez(file, **{name.title(): array for name, array in np.load(file).items()})
    for name in ("B", "B.SIGMF-META", "air.npz"):
        assert_same(read_recording(tmp_path / name, link), sent)


def test_frames_as_columns_are_not_taken_for_a_recording_cut_short(link, tmp_path):
    frames = link.transmit(["Yes."] * 60)
    assert frames.symbols.shape[1] < 60
    mat(symbols=frames.symbols.T)(*write_recording(tmp_path / "air.mat", frames, link))
    with pytest.raises(InputError, match="a row for each frame"):
        read_recording(tmp_path / "air.mat", link)


def test_a_disk_that_fills_leaves_both_files_of_the_old_recording(link, sent, tmp_path, monkeypatch):
    write_recording(tmp_path / "air", sent, link)
    monkeypatch.setattr(os, "fsync", Mock(side_effect=[None, OSError(errno.ENOSPC, "No space left")]))
    with pytest.raises(OSError, match=r"air\.sigmf-meta"):
        write_recording(tmp_path / "air", link.transmit(["No."]), link)
    assert_same(read_recording(tmp_path / "air", link), sent)
    assert len(list(tmp_path.iterdir())) == 2


def first_frame(name, value):
    return lambda data, meta: edit(meta, lambda content: content["annotations"][0].update({name: value}))


def mat(**changes):
    def save(path):
        held = {name: x for name, x in scipy.io.loadmat(path).items() if not name.startswith("__")}
        scipy.io.savemat(path, held | changes)

    return save


@pytest.mark.parametrize(
    ("name", "damage", "cause"),
    [
        ("air", about("core:datatype", "rf32_le"), "must be complex"),
        ("air", about("core:num_channels", 2), "num_channels"),
        ("air", about("core:dataset", "air.wav"), "non-conforming"),
        ("air", about("semlink:full_scale", -1), "full_scale"),
        ("air", first_frame("core:sample_count", 12), "whole tokens.*frame 0"),
        ("air", first_frame("core:sample_count", 2**40), "248 at most"),
        ("air", first_frame("core:sample_start", -8), "sample_start"),
        ("air", first_frame("core:sample_count", 240), "starts at sample 72, before the last one ends at 240"),
        ("air", first_frame("core:sample_count", None), "has no core:sample_count"),
        ("air", samples(lambda x: 0 * x), "no signal"),
        ("air", samples(lambda x: x.astype(complex)), r"has 13,696 bytes.* take 6,848 bytes"),
        ("air", samples(lambda x: np.append(x[:3], x)), r"859 samples.* 856 samples"),
        ("air", samples(lambda x: np.nan_to_num(x.byteswap())), "stated type and byte order"),
        ("air", about("core:datatype", "ci16_le"), r"1,712 samples of ci16_le.* 856 samples"),
        ("air.npy", lambda data, meta: np.save(data, np.pad(np.load(data), ((0, 0), (3, 0)))), "must have shape"),
        ("air", lambda data, meta: meta.write_bytes(meta.read_bytes()[:700]), "damaged"),
        ("air", lambda data, meta: meta.write_text(meta.read_text(), "utf-16"), "not UTF-8"),
        ("air", lambda data, meta: meta.write_text(meta.read_text(), "utf-16-le"), "not UTF-8"),
        ("air", lambda data, meta: data.write_bytes(b"123"), "none of its 6 frames"),
        ("air", lambda data, meta: meta.unlink(), "sigmf-meta is not beside it"),
        ("air", lambda data, meta: data.unlink(), "sigmf-data is missing"),
        ("air", lambda data, meta: shutil.rmtree(data.parent), "no recording"),
        ("air.npy", lambda data, meta: data.unlink(), "air.npy is missing"),
        ("air.npy", lambda data, meta: edit(meta, lambda content: content["annotations"].pop(0)), "lost annotations"),
        ("air.npy", lambda data, meta: np.save(data, np.load(data).real), "symbols must be complex"),
        ("air.npy", lambda data, meta: np.save(data, np.load(data).T), r"symbols must have shape \[6, "),
        ("air.npy", lambda data, meta: np.save(data, np.load(data).ravel()), "symbols must have shape"),
        ("air.npy", lambda data, meta: np.save(data, np.load(data)[None]), "symbols must have shape"),
        ("air.npy", lambda data, meta: np.save(data, np.load(data) * np.nan), "air.npy: symbols holds NaN"),
        ("air.npz", lambda data: data.write_bytes(data.read_bytes()[:-99]), "truncated"),
        ("air.mat", lambda data: data.write_bytes(data.read_bytes()[:2000]), "truncated"),
        ("air.mat", mat(lengths=[8.5] * 6), "lengths must be a vector of whole numbers"),
        ("air.mat", mat(lengths=[np.nan] * 6), "lengths must be"),
        ("air.mat", mat(text_index=[0, 1]), "text_index"),
        ("air.mat", mat(model=5), "model must be"),
    ],
)
def test_a_damaged_recording_is_refused_with_its_cause(link, sent, tmp_path, name, damage, cause):
    damage(*write_recording(tmp_path / name, sent, link))
    with pytest.raises(InputError, match=cause):
        read_recording(tmp_path / name, link)


@pytest.mark.parametrize("name", ["fuzzed", "fuzzed.npy", "fuzzed.npz", "fuzzed.mat"])
@given(which=st.integers(0, 1), place=st.floats(0, 0.999), junk=st.binary(min_size=1, max_size=4))
def test_changed_bytes_give_frames_or_one_message(link, sent, tmp_path_factory, name, which, place, junk):
    path = tmp_path_factory.mktemp("fuzz") / name
    file = write_recording(path, sent, link)[-which]
    content = bytearray(file.read_bytes())
    at = int(place**3 * len(content))
    content[at : at + len(junk)] = junk
    file.write_bytes(content)
    try:
        with warnings.catch_warnings(action="ignore"):
            outcome = len(read_recording(path, link)) <= len(sent)
    except InputError as error:
        outcome = name in str(error)
    assert outcome


@pytest.mark.parametrize(
    ("name", "options", "cause"),
    [
        ("air", {"datatype": "ci8"}, "datatype"),
        ("air", {"sample_rate_hz": 0}, "sample_rate_hz"),
        ("air", {"frequency_hz": np.nan}, "frequency_hz"),
        ("air.mat", {"datatype": "ci16_le"}, "for SigMF"),
        (".", {}, "is a folder"),
        ("mine", {}, "Choose another name"),
        ("mine.npy", {}, "Choose another name"),
        ("mine.mat", {}, "Choose another name"),
    ],
)
def test_a_bad_destination_loses_nothing(link, sent, tmp_path, name, options, cause):
    np.save(tmp_path / "mine.npy", [1])
    (tmp_path / "mine.sigmf-data").write_bytes(b"a capture")
    scipy.io.savemat(tmp_path / "mine.mat", {"results": [1]})
    before = {file: file.read_bytes() for file in tmp_path.iterdir()}
    with pytest.raises(InputError, match=cause):
        write_recording(tmp_path / name, sent, link, **options)
    assert {file: file.read_bytes() for file in tmp_path.iterdir()} == before


def test_the_limit_holds_both_ways(link, sent, tmp_path, monkeypatch):
    write_recording(tmp_path / "air", sent, link)
    monkeypatch.setattr(layout, "MAX_FRAMES", 5)
    with pytest.raises(InputError, match="at most 5 frames"):
        read_recording(tmp_path / "air", link)
    with pytest.raises(InputError, match="at most 5 frames"):
        write_recording(tmp_path / "other", sent, link)


def test_one_process_transmits_and_another_receives(shipped, odd, tmp_path):
    def run(*arguments, bundle=shipped, stdin=""):
        return command("-m", "runtime", *arguments, "--bundle", bundle, cwd=tmp_path, stdin=stdin)

    written = run("transmit", "--out", "air", "--datatype", "ci16_le", "--bits", "4", stdin="\n".join(TEXTS))
    assert written.stdout == "air.sigmf-data\nair.sigmf-meta\n", written.stderr
    data = tmp_path / "air.sigmf-data"
    assert len(np.unique(np.fromfile(data, "<i2"))) == 16
    assert run("receive", "air", "--beam", "2").stdout.splitlines() == TEXTS
    data.write_bytes(data.read_bytes()[:-3])
    cut = run("receive", "air.sigmf-meta")
    assert (cut.returncode, cut.stdout.splitlines()) == (0, TEXTS[:3])
    assert "Note: air.sigmf-data is cut short: it holds 5 of 6 frames whole. Missing: text 4 of 4." in cut.stderr
    for refused, cause in (
        (run("receive", "air", bundle=odd), "another model"),
        (run("transmit", "--out", "a"), "no text"),
    ):
        assert (refused.returncode, refused.stdout) == (2, "")
        assert cause in refused.stderr
    quantized = run("send", TEXTS[0], "--bits", "3", "--seed", "0")
    assert quantized.stdout == TEXTS[0] + "\n"
    assert "Quantizer(bits=3" in quantized.stderr


@pytest.mark.parametrize(
    ("name", "change"),
    [
        ("air", samples(lambda x: x * 0.9)),
        ("air", about("core:author", "me")),
        ("air", lambda data, meta: data.unlink()),
        ("air.npy", lambda data, meta: np.save(data, np.load(data) * 0.9)),
        ("air.npz", lambda data: np.savez(data, **np.load(data), mine=1)),
        ("air.mat", mat(results={"bleu": 1})),
    ],
)
def test_a_changed_recording_is_kept_and_an_unchanged_one_replaced(link, sent, tmp_path, name, change):
    write_recording(tmp_path / name, link.transmit(["No."]), link)
    files = write_recording(tmp_path / name, sent, link)
    assert set(tmp_path.iterdir()) == set(files)
    change(*files)
    changed = {file.name.replace("air", "air.old-1"): file.read_bytes() for file in tmp_path.iterdir()}
    with pytest.warns(RecordingWarning, match=r"kept as .*air\.old-1"):
        write_recording(tmp_path / name, sent, link)
    assert {file.name: file.read_bytes() for file in tmp_path.iterdir() if file not in files} == changed
