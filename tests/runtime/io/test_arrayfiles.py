import numpy as np
import pytest
import scipy.io
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays

from runtime import InputError
from runtime.io.arrayfiles import ArrayFile

WRITERS = {
    ".npy": lambda file, array: np.save(file, array),
    ".npz": lambda file, array: np.savez_compressed(file, array=array),
    ".mat": lambda file, array: scipy.io.savemat(file, {"array": array}, do_compression=True),
}
suffixes = pytest.mark.parametrize("suffix", WRITERS)


def read_arrays(path, **options):
    return dict(ArrayFile(path, **options))


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    folder = tmp_path_factory.mktemp("arrays é")

    def save(suffix, array):
        with (path := folder / f"a{suffix.upper()}").open("wb") as file:
            WRITERS[suffix](file, array)
        return path

    return save


@suffixes
@given(arrays.arrays(st.sampled_from(["<f4", ">f8", "i2", "c8"]), arrays.array_shapes(min_dims=2, max_dims=3)))
def test_an_array_comes_back(saved, suffix, array):
    np.testing.assert_array_equal(read_arrays(saved(suffix, array))["array"], array)


@suffixes
@given(st.floats(0, 0.95))
def test_a_cut_file_is_refused(saved, suffix, share):
    path = saved(suffix, np.random.default_rng(0).normal(size=(30, 30)))
    path.write_bytes(path.read_bytes()[: int(share * path.stat().st_size)])
    with pytest.raises(InputError, match="truncated"):
        read_arrays(path)


@suffixes
def test_the_limit_counts_unpacked_bytes(saved, suffix):
    with pytest.raises(InputError, match="over the limit of 1 MiB"):
        read_arrays(saved(suffix, np.zeros((512, 512))), most_bytes=1 << 20)


def test_arrays_can_be_read_one_at_a_time(tmp_path):
    np.savez(tmp_path / "a.npz", small=np.ones(100), other=np.ones(100), large=np.ones(200))
    opened = ArrayFile(tmp_path / "a.npz", most_bytes=1000)
    assert list(opened) == ["small", "other", "large"]
    assert "large" in opened
    assert opened["small"].sum() + opened["other"].sum() == 200
    with pytest.raises(InputError, match="limit"):
        opened["large"]


@pytest.mark.parametrize("suffix", [".npy", ".npz"])
def test_objects_are_not_unpickled(saved, suffix):
    with pytest.raises(InputError, match="pickled"):
        read_arrays(saved(suffix, np.array([{"a": 1}])))


def test_objects_beside_the_wanted_array_do_no_harm(tmp_path):
    np.savez(tmp_path / "a.npz", notes={"gain": 3}, rx=[1, 2])
    assert ArrayFile(tmp_path / "a.npz")["rx"].tolist() == [1, 2]


def test_matlab_gives_numbers_and_text_only(tmp_path):
    scipy.io.savemat(tmp_path / "a.mat", {"x": [1, 2], "name": "é", "options": {"a": 1}})
    assert {name: x.tolist() for name, x in read_arrays(tmp_path / "a.mat").items()} == {"x": [[1, 2]], "name": ["é"]}


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("a.mat", b"MATLAB 7.3 MAT-file".ljust(124) + b"\0\2IM", "-v7"),
        ("a.mat", b"# Created by Octave 9.2.0\n# name: x\n", "Octave"),
        ("a.csv", b"1,2", "must be a .npy"),
    ],
)
def test_another_format_is_named(tmp_path, name, content, cause):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(InputError, match=cause):
        read_arrays(tmp_path / name)


def test_a_name_is_found_in_any_letter_case(tmp_path):
    np.savez(tmp_path / "a.npz", Symbols=1, rx=2, RX=3)
    opened = ArrayFile(tmp_path / "a.npz")
    assert (opened["symbols"], opened["rx"], opened.get("tx")) == (1, 2, None)
    with pytest.raises(InputError, match="both rx and RX"):
        opened["Rx"]


def test_a_struct_is_named_with_the_way_to_save_its_fields(tmp_path):
    scipy.io.savemat(tmp_path / "a.mat", {"snr": 3, "data": {"rx": 1j}})
    assert ArrayFile(tmp_path / "a.mat").contents().startswith("It holds: snr, data (struct). Only plain arrays")


def test_a_missing_path_is_not_taken_for_another_format(tmp_path):
    with pytest.raises(FileNotFoundError):
        ArrayFile(tmp_path / "measured")
