"""Rays: reading them, refusing wrong ones, and the features made from them."""

import gzip
import runpy
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy.io import savemat

from reference.models.pathloss.synthetic import synthetic_arrays
from runtime import InputError
from runtime.models.pathloss import table
from runtime.models.pathloss.features import mean_delays, ray_features
from runtime.models.pathloss.files import read_rays
from runtime.models.pathloss.rays import FIELDS, Rays
from tests.conftest import ROOT, command

ARRAYS = synthetic_arrays(30)
RAYS = Rays.from_arrays(**ARRAYS)
HEADER = "user_id,delay_ns,aod_deg,aoa_deg,zod_deg,zoa_deg,path_loss_db"
ROWS = ["b,400.5,10,-170,100,80,101.5", "b,520,-35.25,60,95,85,101.5", "a,900,170,20,92,88,133"]
CLEAN = "\n".join([HEADER, *ROWS, ""])


@pytest.fixture(scope="module")
def read(tmp_path_factory):
    path = tmp_path_factory.mktemp("rays é") / "my rays.csv"

    def read(text, **options):
        path.write_bytes(text.encode())
        return read_rays(path, **options)

    return read


def assert_same(found, expected):
    assert found.counts.tolist() == expected.counts.tolist()
    for field in FIELDS:
        np.testing.assert_allclose(found.fields[field], expected.fields[field], rtol=1e-6)
    np.testing.assert_array_equal(found.path_loss_db, expected.path_loss_db)


def one_user(**fields):
    count = len(next(iter(fields.values())))
    plain = {field: [1e-6 if field == "delay_s" else 100.0] * count for field in FIELDS}
    return Rays.from_arrays(**{field: [values] for field, values in (plain | fields).items()})


def test_a_csv_gives_its_users_in_order_of_first_appearance(read):
    rays = read(CLEAN)
    assert rays.counts.tolist() == [2, 1]
    np.testing.assert_allclose(rays.fields["delay_s"], [400.5e-9, 520e-9, 900e-9])
    assert rays.fields["aod_deg"].tolist() == [10, -35.25, 170]
    assert rays.path_loss_db.tolist() == [101.5, 133]


@pytest.mark.parametrize(
    "text",
    [
        "\ufeff" + CLEAN.replace("\n", "\r\n"),
        CLEAN.replace(",", ";").replace(".", ","),
        CLEAN.replace(",", ";").replace(".", ",").replace("b;", "b,1;").replace("\n", "\r\r\n"),
        CLEAN.replace(",", "\t").upper(),
        CLEAN.replace(",", " , "),
        CLEAN.replace("400.5", '"400,5"')
        .replace("35.25", "35,25")
        .replace("-35,25", '"−35,25"')
        .replace("101.5", '"101,5"'),
        "Rays, cell 7\n\n" + CLEAN.replace("\na", "\n\n,,,,,,\na") + "\n\n",
        CLEAN.replace(HEADER, "UE,Delay (ns),AoD [°],AoA [°],ZoD (degrees),ZoA deg,Pathloss (dB)"),
        CLEAN.replace("_ns", " (µs)").replace("400.5", ".4005").replace("520", ".52").replace("900", ".9"),
        "\n".join([HEADER, ROWS[0], ROWS[2], ROWS[1]]),
        CLEAN.replace("85,101.5", "85,"),
        CLEAN.replace("80,101.5", "80"),
        "\n".join([f"{HEADER},gain_db,note", *(f'{row},n/a,"two\nlines, café"' for row in ROWS)]),
    ],
)
@pytest.mark.parametrize("block", [1, 8192])
def test_a_csv_as_people_save_it(read, monkeypatch, text, block):
    expected = read(CLEAN)
    monkeypatch.setattr(table, "_BLOCK_ROWS", block)
    assert_same(read(text), expected)


@given(st.randoms(), st.sampled_from(",;\t|"), st.sampled_from([("s", 1), ("us", 1e6), ("ns", 1e9)]), st.booleans())
def test_any_order_of_rows_and_columns_in_any_unit(read, random, separator, delay, radians):
    owners = np.repeat(np.arange(len(RAYS)), RAYS.counts)
    angle = ("rad", np.pi / 180) if radians else ("deg", 1)
    columns = [("user_id", owners), ("path_loss_db", RAYS.path_loss_db[owners])]
    for field, (unit, scale) in zip(FIELDS, [delay, *[angle] * 4], strict=True):
        columns.append((f"{field.split('_')[0]}_{unit}", RAYS.fields[field].astype(float) * scale))
    random.shuffle(columns)
    order = random.sample(range(len(owners)), len(owners))
    rows = [[name for name, _ in columns], *([str(values[i]) for _, values in columns] for i in order)]
    found = read("\n".join(map(separator.join, rows)))
    expected = RAYS[list(dict.fromkeys(owners[order]))]
    np.testing.assert_allclose(mean_delays(found), mean_delays(expected), rtol=1e-6)
    np.testing.assert_array_equal(found.path_loss_db, expected.path_loss_db)


@given(st.integers(0, len(CLEAN)), st.integers(0, 9), st.text(',;"\n\r\0 .-e9nf\ufeff', max_size=6))
def test_a_damaged_csv_is_read_or_refused(read, at, cut, inserted):
    try:
        rays = read(CLEAN[:at] + inserted + CLEAN[at + cut :])
    except InputError:
        return
    assert np.isfinite(mean_delays(rays)).all()
    assert rays.counts.sum() == len(rays.fields["delay_s"])


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("zoa_deg", "height", "header in row 1 has no column zoa_deg"),
        ("delay_ns", "delay", "no column delay_s.*ends in its unit"),
        ("path_loss_db", "delay_s", "delay_ns and delay_s name the same"),
        (HEADER, "", "No header"),
        ("delay_ns", "delay_s", "Row 2, column delay_s is 400.5 s.*Check its unit"),
        ("delay_ns", "delay_ps", "delay column averages 0.61 ns"),
        ("900", "9e-7", "Row 4, column delay_ns is 9e-16 s"),
        ("aod_deg", "aod_rad", "Row 2, column aod_rad is 572.958 deg"),
        ("92,88", "-2,88", "Row 4, column zod_deg is -2 deg"),
        ("900,170,20,92,88", ",,,,", "Row 4 has no ray for user a"),
        ("-35.25", "", "Row 3, column aod_deg has no value"),
        ("-35.25", "west", "Row 3, column aod_deg holds 'west'"),
        ("-35.25", "1e99", "Row 3, column aod_deg is inf"),
        ("-35.25", "-35,25", "Row 3 has 8 cells"),
        ("900", '"1,900"', "Row 4 has a comma in a number, and row 2 a point"),
        ("\na,", "\n,", "Row 4, column user_id has no value"),
        ("85,101.5", "85,99", "Row 3, column path_loss_db differs"),
    ],
)
@pytest.mark.parametrize("block", [2, 8192])
def test_a_wrong_csv_is_refused_with_its_row_or_column(read, monkeypatch, old, new, message, block):
    monkeypatch.setattr(table, "_BLOCK_ROWS", block)
    with pytest.raises(InputError, match=f"my rays.csv: .*{message}"):
        read(CLEAN.replace(old, new))


@pytest.mark.parametrize("block", [1, 3, 8192])
def test_rows_are_counted_past_blank_lines_and_decimal_commas(read, monkeypatch, block):
    monkeypatch.setattr(table, "_BLOCK_ROWS", block)
    text = CLEAN.replace(",", ";").replace(".", ",").replace("\n", "\n\n")
    with pytest.raises(InputError, match="Row 7, column zod_deg is -2"):
        read(text.replace("92", "-2"))
    with pytest.raises(InputError, match="Row 3 has a comma in a number, and row 7 a point"):
        read(text.replace("900", "1.900"))


def test_targets_are_not_read_unless_wanted(read):
    assert read(CLEAN.replace("133", "unknown"), targets=False).path_loss_db is None


def test_too_many_rays_are_refused(read, monkeypatch):
    monkeypatch.setattr(table, "MAX_RAYS", 2)
    with pytest.raises(InputError, match="over 2 rays"):
        read(CLEAN)
    with pytest.raises(InputError, match="100,001 rays"):
        one_user(aod_deg=[0] * 100_001)


def test_the_other_kinds_of_file(read, tmp_path):
    np.savez_compressed(tmp_path / "a.npz", **{name: np.asfortranarray(x, float) for name, x in ARRAYS.items()})
    savemat(tmp_path / "a.mat", {name.title(): x for name, x in ARRAYS.items()})
    for name in ("a.npz", "a.mat"):
        assert_same(rays := read_rays(tmp_path / name), RAYS)
        np.testing.assert_array_equal(rays.position_m, ARRAYS["position_m"][:, :2])
    (tmp_path / "a.csv.gz").write_bytes(gzip.compress(CLEAN.encode()))
    assert_same(read_rays(tmp_path / "a.csv.gz"), read(CLEAN))


def changed(field, where, value):
    array = ARRAYS[field].copy()
    array[where] = value
    return {field: array}


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"aoa_deg": None}, "no array aoa_deg"),
        (changed("delay_s", 7, np.nan), "user at row 7 .* has no ray"),
        (changed("zoa_deg", 7, np.nan), "zoa_deg at row 7, slot .* has no value"),
        ({"delay_s": ARRAYS["delay_s"] * 1e6}, "delay_s at row 0, .*Check its unit"),
        ({"delay_s": np.nan_to_num(ARRAYS["delay_s"])}, "NaN in unused slots"),
        ({field: np.radians(ARRAYS[field]) for field in FIELDS[1:]}, "seem to be in radians"),
        ({"delay_s": ARRAYS["delay_s"][0]}, r"shape \[users, slots\]"),
        ({"aod_deg": ARRAYS["aod_deg"][1:]}, "aod_deg has shape"),
        ({"aod_deg": ARRAYS["aod_deg"].astype(str)}, "real numbers"),
        ({"path_loss_db": np.ones(3)}, "path_loss_db has shape"),
    ],
)
def test_wrong_arrays_are_refused(tmp_path, change, message):
    np.savez(tmp_path / "a.npz", **{name: x for name, x in (ARRAYS | change).items() if x is not None})
    with pytest.raises(InputError, match=message):
        read_rays(tmp_path / "a.npz")


@given(st.integers(1, 400))
def test_batches_hold_every_user_once(size):
    batches = list(RAYS.batches(size))
    assert all(0 < batch.counts.sum() < size + RAYS.counts.max() for batch in batches)
    np.testing.assert_array_equal(np.concatenate(list(map(mean_delays, batches))), mean_delays(RAYS))


def test_an_empty_list_picks_no_users():
    assert len(RAYS[[]]) == 0


def test_a_bin_holds_the_mean_delay_of_its_rays():
    found = mean_delays(one_user(delay_s=[1e-6, 2e-6, 6e-6], aod_deg=[1, 17, -1], zoa_deg=[0, 90, 180]))[0]
    expected = np.zeros(60)
    expected[[9, 10, 20 + 15, 40 + 5, 50, 55, 59]] = 6, 1.5, 3, 3, 1, 2, 6
    np.testing.assert_allclose(found * 1e6, expected, rtol=1e-6)


@pytest.mark.filterwarnings("ignore:.*radians")
@pytest.mark.parametrize("edge", range(21))
def test_an_edge_falls_in_the_bin_above_it_however_it_is_written(edge):
    angle = -180 + 18 * edge
    for written in (angle, angle % 360, np.degrees(np.radians(np.float32(angle)))):
        assert mean_delays(one_user(aod_deg=[written]))[0, :20].argmax() == edge % 20
    assert mean_delays(one_user(aod_deg=[angle - 0.01]))[0, :20].argmax() == (edge - 1) % 20


def test_features_are_finite_at_the_limits():
    rays = one_user(
        delay_s=[1.1e-10, 9e-4, 1e-6], zod_deg=[0, 180, 90], zoa_deg=[180, 180, 90], aoa_deg=[-80, 360, 280]
    )
    assert np.isfinite(ray_features(rays)).all()


@pytest.mark.parametrize("synthetic_array", [True, False])
def test_the_sionna_example_converts_tensors_of_sionnas_shapes(synthetic_array):
    def tensor(values, antennas=not synthetic_array):
        values = torch.tensor(values)
        return values[:, None, None, None] if antennas else values[:, None]

    angles = {
        name: tensor([[value] * 2] * 2)
        for name, value in {"phi_t": 0.5, "phi_r": 3, "theta_t": 2, "theta_r": 1}.items()
    }
    paths = SimpleNamespace(
        valid=tensor([[False, False], [False, True]]),
        tau=tensor([[-1, -1], [-1, 1e-6]]),
        a=(tensor([[0, 0], [0, 6e-6]], True), tensor([[0, 0], [0, 8e-6]], True)),
        **angles,
    )
    arrays = runpy.run_path(ROOT / "examples/sionna_rt_rays.py")["arrays_from_paths"](paths)
    assert arrays.pop("user_id").tolist() == [1]
    rays = Rays.from_arrays(**arrays)
    np.testing.assert_allclose(np.concatenate(list(rays.fields.values())), [1e-6, *np.degrees([0.5, 3, 2, 1])], 1e-6)
    assert rays.path_loss_db == pytest.approx([100])


def test_the_sionna_example_traces_a_scene(tmp_path):
    pytest.importorskip("sionna.rt", reason="needs sionna-rt")
    result = command(ROOT / "examples/sionna_rt_rays.py", tmp_path / "rays.npz", 8)
    assert result.returncode == 0, result.stderr
    assert len(read_rays(tmp_path / "rays.npz"))
