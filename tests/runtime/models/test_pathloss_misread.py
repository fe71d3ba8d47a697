"""Tables of rays that parse, but do not mean what they would be read as."""

import warnings

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.io import savemat

from reference.models.pathloss.synthetic import synthetic_arrays
from runtime import InputError, Rays, read_rays
from runtime.models.pathloss import table
from runtime.models.pathloss.rays import ANGLES, FIELDS
from tests.conftest import SHARED

pytestmark = pytest.mark.filterwarnings("error")

HEADER = "user_id,delay_ns,aod_deg,aoa_deg,zod_deg,zoa_deg,note"
ROWS = [
    "a,400.5,30.5,210.5,104.5,75.5,gate",
    "a,610.5,70.5,160.5,99.5,80.5,wall",
    "b,1300.5,310.5,90.5,93.5,60.5,yard",
    "c,820.5,140.5,335.5,96.5,70.5,roof",
]
CLEAN = "\n".join([HEADER, *ROWS])
TOWN = synthetic_arrays(300)
SCATTERED = {field: TOWN[field] for field in FIELDS}
_RAYS_FIRST = np.argsort(np.isnan(TOWN["delay_s"]), axis=1, kind="stable")
PACKED = {field: np.take_along_axis(TOWN[field], _RAYS_FIRST, axis=1) for field in FIELDS}
FULL = {field: x[~np.isnan(PACKED["delay_s"][:, 5]), :6] for field, x in PACKED.items()}


def read(text):
    return table.read_table(iter(text.split("\n")), targets=True)


def transposed(arrays):
    return {name: x.T for name, x in arrays.items()}


def converted(field, change):
    """`CLEAN` with one column changed."""
    position = HEADER.split(",").index(field)
    rows = [row.split(",") for row in ROWS]
    for cells in rows:
        cells[position] = f"{change(float(cells[position])):.4f}"
    return "\n".join([HEADER, *map(",".join, rows)])


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (CLEAN.replace("gate", '"gate'), "Row 2 has a quotation mark"),
        (CLEAN.replace("wall", '"').replace("yard", '"'), "Row 3 has a quotation mark"),
        (CLEAN.replace("gate", '"gate') + f"\n{ROWS[3]}" * 5000, "Row 2 has a quotation mark"),
        (CLEAN.replace("400.5", '"40\n0.5"'), "Row 2, column delay_ns holds"),
        *((CLEAN.replace("a,610", f"{mark}a,610"), "Row 3 seems to be commented") for mark in ("#", " # ", "%", "//")),
        (CLEAN.replace("a,400", "#a,400"), "Row 2 seems to be commented"),
        ("\n".join(f"{'#' * (i == 2)}{i},{row}" for i, row in enumerate([HEADER, *ROWS])), "Row 3 seems to be comm"),
        *(
            (CLEAN.replace("a,610", f"{name},610"), "Row 3, column user_id holds .* names no user")
            for name in ('""""', "〃", "''", "ditto", "NaN", "NA", "Average", "2.62011E+14")
        ),
        ("\n".join([ROWS[0], HEADER, *ROWS[1:]]), "Row 1 holds a ray, but the header is in row 2"),
        ("# Receiver Set: square\n2\n1 1", "Wireless InSite.*as a CSV"),
    ],
    ids=lambda value: value[:30],
)
@pytest.mark.parametrize("block", [2, 8192])
def test_a_row_that_would_be_lost_or_misplaced_is_refused(monkeypatch, text, message, block):
    monkeypatch.setattr(table, "_BLOCK_ROWS", block)
    with pytest.raises(InputError, match=message):
        read(text)


@pytest.mark.parametrize(
    "text",
    [
        "\n".join([HEADER, *(f"#{row}" for row in ROWS)]),
        f"# {CLEAN}",
        "Station,8.5,21,45\n" + CLEAN,
        CLEAN.replace("gate", '5" pipe').replace("yard", "#3"),
        CLEAN.replace("gate", '"gates 1, 2, 3,\nthen left, right, left, up, down"'),
    ],
)
def test_marks_that_hide_no_row_are_accepted(text):
    assert read(text).counts.tolist() == [2, 1, 1]


@given(st.lists(st.tuples(st.integers(0, 3), st.integers(0, 6), st.sampled_from(['"', '"{}', '{}"', '"{}"']))))
def test_quotation_marks_never_lose_a_row(marks):
    rows = [row.split(",") for row in ROWS]
    for row, column, form in marks:
        rows[row][column] = form.format(rows[row][column])
    try:
        rays = read("\n".join([HEADER, *map(",".join, rows)]))
    except InputError:
        return
    assert rays.counts.sum() == len(ROWS)


def test_a_file_of_wireless_insite_is_known_by_its_name(tmp_path):
    (path := tmp_path / "town.paths.t001_01.r002.p2m").write_text("2\n1 1\n")
    with pytest.raises(InputError, match="Wireless InSite"):
        read_rays(path)


@pytest.mark.parametrize("field", ANGLES)
def test_one_column_in_radians_is_refused_by_its_name(field):
    text = converted(field, np.radians)
    with pytest.raises(InputError, match=f"angles in {field.upper()} are .* in radians"):
        read(text.replace(field, field.upper()))
    mended = read(text.replace(field, field.replace("deg", "rad")))
    np.testing.assert_allclose(mended.fields[field], read(CLEAN).fields[field], atol=0.01)
    with pytest.raises(InputError, match=f"angles in {field} are .* in radians"):
        Rays.from_arrays(**PACKED | {field: np.radians(PACKED[field])})
    with pytest.raises(InputError, match=f"angles in {field} are .* in radians"):
        read("\n".join(text.split("\n")[:2]))  # one direct ray


def test_small_angles_that_may_be_real_are_read_with_a_warning():
    with pytest.warns(UserWarning, match="aod_deg .* read as degrees"):
        assert read(f"{HEADER}\na,900,1.5,40,95,70,").fields["aod_deg"] == 1.5


def test_direct_rays_show_that_small_angles_are_degrees():
    street = [f"u{metres},{metres / 0.3},{90 / metres},{180 + 90 / metres},100,80," for metres in range(50, 500, 7)]
    assert len(read("\n".join([HEADER, *street]))) == len(street)
    assert len(read(f"{HEADER}\ndrone,400,30.5,210.5,1.5,178.5,")) == 1


def test_one_user_in_radians_is_refused():
    with pytest.raises(InputError, match=r"user number 3 .* radians"):
        read(f"{CLEAN}\nd,700,0.5,3.6,1.7,1.4,")


@pytest.mark.parametrize(("field", "change"), [("zoa_deg", lambda x: 90 - x), ("zod_deg", lambda x: x - 90)])
def test_angles_from_the_horizon_are_refused(field, change):
    with pytest.raises(InputError, match=f"{field} seem to be counted from the horizon"):
        read(converted(field, change))


@pytest.mark.parametrize("arrays", [PACKED, SCATTERED, FULL], ids=["packed", "scattered", "full"])
def test_transposed_arrays_are_refused(tmp_path, arrays):
    assert len(Rays.from_arrays(**arrays)) == len(arrays["delay_s"])
    savemat(tmp_path / "a.mat", transposed(arrays))
    for load in (lambda: Rays.from_arrays(**transposed(arrays)), lambda: read_rays(tmp_path / "a.mat")):
        with pytest.raises(InputError, match=r"columns seem to be the users.*\[slots, users\]"):
            load()


@pytest.mark.parametrize("users", [1, 2, 3, 16])
def test_a_few_users_are_read_one_way_only(users):
    few = {field: x[:users] for field, x in PACKED.items()}
    assert len(Rays.from_arrays(**few)) == users
    with pytest.raises(InputError, match="transpose"):
        Rays.from_arrays(**transposed(few))


@pytest.mark.parametrize("name", ["path_loss_db", "user_id"])
def test_an_array_with_a_value_for_each_user_settles_the_orientation(tmp_path, name):
    np.savez(tmp_path / "a.npz", **{field: x[:2].T for field, x in FULL.items()}, **{name: [100, 120]})
    with pytest.raises(InputError, match=r"shape \(6, 2\), but the other arrays are for 2 users"):
        read_rays(tmp_path / "a.npz", targets=False)


def test_users_named_by_python_objects_do_no_harm(tmp_path):
    np.savez(tmp_path / "a.npz", **PACKED, user_id=np.arange(300).astype(object))
    assert len(read_rays(tmp_path / "a.npz")) == 300


def test_a_column_vector_is_read_with_a_warning():
    with pytest.warns(UserWarning, match="6 users with one ray each"):
        Rays.from_arrays(**{field: x[:1].T for field, x in FULL.items()})


def test_a_ray_without_its_delay_is_refused_but_fillers_are_not():
    delay_s = FULL["delay_s"].copy()
    delay_s[3, 5] = np.nan
    with pytest.raises(InputError, match=r"row 3, slot 5 .* no delay"):
        Rays.from_arrays(**FULL | {"delay_s": delay_s})
    filled = PACKED | {field: np.nan_to_num(PACKED[field]) for field in ANGLES}
    assert Rays.from_arrays(**filled).counts.tolist() == Rays.from_arrays(**PACKED).counts.tolist()


def test_masked_slots_are_unused():
    mask = np.broadcast_to(np.arange(6) >= 4, FULL["delay_s"].shape)
    rays = Rays.from_arrays(**{field: np.ma.array(x, mask=mask) for field, x in FULL.items()})
    assert set(rays.counts) == {4}


def test_no_munich_user_with_small_angles_is_refused_alone():
    if not (path := SHARED / "data/rays/munich_rays.npz").exists():
        pytest.skip("needs the Munich rays")
    with np.load(path) as file:
        arrays = {field: file[field] for field in FIELDS}
    small = np.flatnonzero(np.any([np.nanmax(np.abs(arrays[field]), axis=1) < 7 for field in ANGLES], axis=0))
    assert len(small) > 50
    with warnings.catch_warnings(action="ignore"):
        assert all(len(Rays.from_arrays(**{field: x[[user]] for field, x in arrays.items()})) for user in small)
    with pytest.raises(InputError, match="transpose"):
        Rays.from_arrays(**transposed(arrays))
