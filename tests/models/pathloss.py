"""A tiny path-loss model, trained on synthetic rays."""

from export.build import export_bundle
from reference.models.pathloss.settings import Settings
from reference.training import Run
from reference.training.job import train_checkpoint
from tests.conftest import made_once


def bundle(tmp_path_factory):
    def make(path):
        source = train_checkpoint("pathloss", Settings(steps=300, cvae_steps=400, cvae_width=48), Run())
        export_bundle(source, path, ["fp32", "fp16"])

    return made_once(tmp_path_factory, "pathloss", make)
