from tests.conftest import trained_once


def bundle(tmp_path_factory):
    return trained_once(tmp_path_factory, "autoencoder", steps=450, rounds=3, hidden=40)
