"""Path loss from rays."""

PUBLIC = {
    "PathLoss": "runtime.models.pathloss.model",
    "Rays": "runtime.models.pathloss.rays",
    "read_rays": "runtime.models.pathloss.files",
}
