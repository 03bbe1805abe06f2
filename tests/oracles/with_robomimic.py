"""robomimic's loader as the judge of its format."""

from robomimic.utils import obs_utils
from robomimic.utils.dataset import SequenceDataset


def read(path, low_dim, rgb, mask=None):
    """Every sample of one step, as a flat dict."""
    obs_utils.initialize_obs_utils_with_obs_specs({"obs": {"low_dim": low_dim, "rgb": rgb}})
    dataset = SequenceDataset(
        path, [*low_dim, *rgb], ["actions", "rewards", "dones"], hdf5_cache_mode=None, filter_by_attribute=mask
    )
    samples = [dataset[number] for number in range(len(dataset))]
    dataset.close_and_delete_hdf5_handle()
    return [_flat(sample) for sample in samples]


def _flat(sample):
    nested = {f"{group}/{key}": rows[0] for group in ("obs", "next_obs") for key, rows in sample.pop(group).items()}
    return nested | {key: rows[0] for key, rows in sample.items()}
