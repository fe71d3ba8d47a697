"""What the networks see of the rays. Nothing here depends on gains, or on the order of a user's rays."""

import numpy as np

from runtime.models.pathloss.rays import Rays

LIGHT_M_PER_S = 299_792_458.0
BIN_DEG = 18
BIN_FEATURES = 60
ZOD_BINS = slice(40, 50)
RAY_FEATURES = 30
MOST_COSINES = 1 << 21  # held at once, so that they stay in a processor's cache

# An angle this near below an edge is on it, so that rounding in another unit or range cannot change its bin.
_EDGE_DEG = 5e-4
# Angles nearer than this many radians count as equal.
_ALIKE = 1e-3


def mean_delays(rays: Rays) -> np.ndarray:
    """float32 `[users, 60]`: the mean delay in seconds in each bin of aod, aoa, zod and zoa, or 0 for an empty bin.

    A bin holds its lower edge. Azimuth bins start at -180 degrees, which is also +180. A zenith of 180 is in the last.
    """
    users = len(rays)
    owners = np.repeat(np.arange(users), rays.counts)
    delay_s = rays.fields["delay_s"].astype(np.float64)
    parts = []
    for field, bins in (("aod_deg", 20), ("aoa_deg", 20), ("zod_deg", 10), ("zoa_deg", 10)):
        index = np.floor((rays.fields[field] + _EDGE_DEG) / BIN_DEG).astype(np.intp)
        cells = owners * bins + ((index + bins // 2) % bins if bins == 20 else index.clip(0, bins - 1))
        total, count = (np.bincount(cells, weights, users * bins) for weights in (delay_s, None))
        parts.append((total / np.maximum(count, 1)).reshape(users, bins))
    return np.concatenate(parts, axis=1, dtype=np.float32)


def unit_rows(features: np.ndarray) -> np.ndarray:
    return features / np.linalg.norm(features, axis=1, keepdims=True).clip(1e-30)


def nearest(features: np.ndarray, references: np.ndarray) -> np.ndarray:
    """For each row, the index of the reference nearest to it by cosine. The references have length 1."""
    rows = max(1, MOST_COSINES // len(references))
    parts = np.split(features, range(rows, len(features), rows))
    return np.concatenate([(part @ references.T).argmax(axis=1) for part in parts])


def ray_features(rays: Rays) -> np.ndarray:
    """float32 `[rays, 30]`: each ray's length and directions, and what they tell of the way it took."""
    length_m = rays.fields["delay_s"] * LIGHT_M_PER_S
    shortest_m = np.repeat(np.minimum.reduceat(length_m, rays.starts), rays.counts)
    aod, aoa, zod, zoa = (rays.fields[f"{angle}_deg"] * (np.pi / 180) for angle in ("aod", "aoa", "zod", "zoa"))
    rise_out = np.cos(zod)
    rise_back = np.cos(zoa)
    level_back = np.sin(zoa)

    # The multiples of the azimuth of departure let a network learn the walls and edges round the base station.
    azimuths = np.stack([aoa - aod, aoa, 4 * aoa, aod, 3 * aod, 9 * aod, 27 * aod, 81 * aod])
    features = np.empty((RAY_FEATURES, len(length_m)), np.float32)
    np.cos(azimuths, out=features[:8])
    np.sin(azimuths, out=features[8:16])
    features[16], features[17] = rise_out, rise_back
    height = features[16:18] * (length_m / 10)
    features[18:20] = np.copysign(np.log(np.abs(height) + np.sqrt(height**2 + 1)), height)  # np.arcsinh is slower

    straight = 1 + np.sin(zod) * level_back * features[0]
    logged = features[20:]
    # Each of these five is 0 for one kind of way, and its logarithm shows how nearly so.
    logged[0] = rise_out + rise_back  # only walls and upright edges, which keep a ray's slope
    logged[1] = rise_out - rise_back  # those and one bounce on the ground
    logged[2] = np.cos(azimuths[0] / 2)  # no turn, seen from above
    logged[3] = straight + rise_out * rise_back  # no turn at all
    logged[4] = straight - rise_out * rise_back  # none but the ground's
    logged[:5] = np.abs(logged[:5]) + _ALIKE
    logged[5] = np.abs(level_back) + 0.01
    logged[6] = length_m
    logged[7] = shortest_m
    logged[8] = length_m - shortest_m + 0.1
    logged[9] = np.repeat(rays.counts, rays.counts)
    np.log(logged, out=logged)
    return np.ascontiguousarray(features.T)
