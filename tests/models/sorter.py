from tests.conftest import trained_once


def bundle(tmp_path_factory):
    return trained_once(tmp_path_factory, "sorter", steps=400)
