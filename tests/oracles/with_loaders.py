"""Episodio's own datasets in torch, grain and d3rlpy. Results are lists, which any NumPy version can unpickle."""

import ast
import pickle
import subprocess
import sys
import tempfile
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[2] / "src"))

import episodio


def _windows(path, horizon):
    windows = episodio.open(path).map(lambda episode: episode | {"task": "go"}).windows(horizon)
    windows[0]  # The parent has files open when the workers start.
    return windows


def _in_child(function, *arguments):
    """Workers that are spawned import the main module again, and the oracle's would wait on its input."""
    with tempfile.TemporaryDirectory() as folder:
        result = Path(folder) / "result"
        subprocess.run([sys.executable, __file__, result, repr((function, arguments))], check=True, timeout=600)
        return pickle.loads(result.read_bytes())


def torch_batches(path, horizon, start_method):
    return _in_child("_torch_batches", path, horizon, start_method)


def torch_stream(path, start_method):
    return _in_child("_torch_stream", path, start_method)


def _torch_stream(path, start_method):
    """An epoch, and what is left of it after three batches."""
    from torch.utils.data import DataLoader

    stream = _windows(path, 3).stream(seed=1, buffer=4)
    loader = DataLoader(stream, 4, num_workers=2, multiprocessing_context=start_method)
    whole = _rows(loader)
    stream.set_epoch(0, batches_done=3, batch_size=4)
    return whole, _rows(loader)


def grain_batches(path, horizon):
    return _in_child("_grain_batches", path, horizon)


def _torch_batches(path, horizon, start_method):
    from torch.utils.data import DataLoader

    return _rows(DataLoader(_windows(path, horizon), 4, num_workers=2, multiprocessing_context=start_method))


def _grain_batches(path, horizon):
    import grain
    from absl import flags

    flags.FLAGS.mark_as_parsed()
    batches = grain.MapDataset.source(_windows(path, horizon)).batch(4).to_iter_dataset()
    return _rows(batches.mp_prefetch(grain.multiprocessing.MultiprocessingOptions(num_workers=2)))


def _rows(batches):
    rows = {}
    for batch in batches:
        for key, values in batch.items():
            rows.setdefault(key, []).extend(values if isinstance(values, list) else values.tolist())
    return rows


def d3rlpy_episodes(path):
    """Each episode's rewards and actions, and whether it terminated."""
    from d3rlpy.dataset import MDPDataset

    episodes = MDPDataset(**episodio.open(path).transitions()).episodes
    return [(e.rewards.ravel().tolist(), e.actions.tolist(), bool(e.terminated)) for e in episodes]


if __name__ == "__main__":
    name, given = ast.literal_eval(sys.argv[2])
    Path(sys.argv[1]).write_bytes(pickle.dumps(globals()[name](*given)))
