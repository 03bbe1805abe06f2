"""d3rlpy on Minari datasets. Results are lists, which any NumPy version can unpickle."""

import os

import d3rlpy


def _described(dataset):
    return [
        (e.observations.tolist(), e.actions.tolist(), e.rewards.ravel().tolist(), e.terminated)
        for e in dataset.episodes
    ]


def _losses(algorithm, dataset):
    quiet = {"logger_adapter": d3rlpy.logging.NoopAdapterFactory(), "show_progress": False}
    return [float(value) for value in algorithm.fit(dataset, 3, 3, **quiet)[0][1].values()]


def fit(config):
    """Runs the lines that a conversion gives, and three steps of training."""
    exec(config, made := {})
    return _described(made["dataset"]), _losses(made["algorithm"], made["dataset"])


def get_minari(root, name):
    os.environ["MINARI_DATASETS_PATH"] = root
    dataset, environment = d3rlpy.datasets.get_minari(name)
    return _described(dataset), type(environment.unwrapped).__name__
