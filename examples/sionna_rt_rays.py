"""Trace rays with Sionna RT, and save them for `train pathloss --data` and `predict --file`.

    python examples/sionna_rt_rays.py [OUT.npz] [USERS]

It needs `pip install sionna-rt` and nothing of semlink, so it may run in an environment of its own.
"""

import sys
from typing import Any

import numpy as np


def arrays_from_paths(paths: Any, transmitter: int = 0) -> dict[str, np.ndarray]:
    """One transmitter's rays in a `sionna.rt.Paths`, between the first antennas. Users with no ray are left out."""

    def first_antennas(tensor: Any) -> np.ndarray:
        """`[users, paths]`. With synthetic arrays, only the coefficients have axes for the antennas."""
        array = tensor.numpy()
        return array[:, 0, transmitter, 0] if array.ndim == 5 else array[:, transmitter]

    valid = first_antennas(paths.valid)
    real, imaginary = (first_antennas(part).astype(np.float64) for part in paths.a)
    power = np.where(valid, real**2 + imaginary**2, 0).sum(axis=1)
    fields = {
        "delay_s": first_antennas(paths.tau),  # absolute, unlike the delays that paths.cir() gives by default
        "aod_deg": np.degrees(first_antennas(paths.phi_t)),
        "aoa_deg": np.degrees(first_antennas(paths.phi_r)),
        "zod_deg": np.degrees(first_antennas(paths.theta_t)),
        "zoa_deg": np.degrees(first_antennas(paths.theta_r)),
    }
    reached = np.flatnonzero(power > 0)
    arrays = {name: np.where(valid, values, np.nan)[reached] for name, values in fields.items()}
    return arrays | {"path_loss_db": -10 * np.log10(power[reached]), "user_id": reached}


def main(out: str = "rays.npz", users: str = "200") -> None:
    from sionna import rt

    scene = rt.load_scene(rt.scene.simple_street_canyon)
    scene.frequency = 3.5e9
    scene.tx_array = scene.rx_array = rt.PlanarArray(num_rows=1, num_cols=1, pattern="iso", polarization="V")
    scene.add(rt.Transmitter("station", position=[-33, 0, 32]))
    position_m = np.random.default_rng(0).uniform([-90, -60, 1.5], [90, 60, 1.5], (int(users), 3))
    for user, position in enumerate(position_m):
        scene.add(rt.Receiver(f"user-{user}", position=position.tolist()))

    paths = rt.PathSolver()(scene, max_depth=3, samples_per_src=20_000, refraction=False, diffraction=True)
    arrays = arrays_from_paths(paths)
    np.savez_compressed(out, position_m=position_m[arrays["user_id"]], **arrays)
    print(f"{out}: {len(arrays['user_id'])} of {users} users have rays.")


if __name__ == "__main__":
    main(*sys.argv[1:3])
