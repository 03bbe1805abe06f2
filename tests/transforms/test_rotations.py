import warnings

import numpy as np
import pytest
from scipy.spatial.transform import Rotation
from support.editing import arrays, view_over

from episodio.model.errors import DataError
from episodio.options.edits import Edits
from episodio.transforms.pipeline import edit_and_merge
from episodio.transforms.rotations import FORMS

# The cube's own turns hold the identity, half turns and gimbal lock in every order of axes.
SQUARE = Rotation.create_group("O")
RANDOM = Rotation.from_quat(np.random.default_rng(0).normal(size=(200, 4)))
ALL = Rotation.concatenate([RANDOM, SQUARE, SQUARE * Rotation.from_rotvec([1e-9, 0, 2e-9]), SQUARE * RANDOM[0] ** 1e-4])


def written(rotations, form):
    matrices = rotations.as_matrix()
    with warnings.catch_warnings(action="ignore"):
        if form.startswith("euler"):
            return rotations.as_euler(form[-3:])
    return {
        "quat_xyzw": rotations.as_quat(),
        "quat_wxyz": rotations.as_quat(scalar_first=True),
        "axis_angle": rotations.as_rotvec(),
        "matrix": matrices.reshape(-1, 9),
        "6d_rows": np.hstack([matrices[:, 0], matrices[:, 1]]),
        "6d_columns": np.hstack([matrices[:, :, 0], matrices[:, :, 1]]),
    }[form]


def worked_out(folder, columns, *texts):
    return edit_and_merge([view_over(folder, columns)], Edits(set=texts)).read(0)


@pytest.mark.parametrize("form", FORMS)
def test_scipy_agrees(tmp_path, form):
    others = ALL[::-1]
    columns = {"a": written(ALL, form), "b": written(others, form), "q": ALL.as_quat(scalar_first=True)}
    texts = [f"m = rotation(a, '{form}', 'matrix')", f"own = rotation(q, 'quat_wxyz', '{form}')"]
    for name, formula in (("back", "own"), ("ab", f"compose(a, b, '{form}')"), ("undone", f"invert(a, '{form}')")):
        texts.append(f"{name} = rotation({formula}, '{form}', 'matrix')")
    episode = worked_out(tmp_path, columns, *texts)
    found = arrays(episode)
    for name, expected in (("m", ALL), ("back", ALL), ("ab", ALL * others), ("undone", ALL.inv())):
        np.testing.assert_allclose(found[name], written(expected, "matrix"), atol=1e-6, err_msg=name)
    np.testing.assert_allclose(found["own"][: len(RANDOM)], written(RANDOM, form), atol=1e-9)
    assert not episode.notes


def test_reordering_a_quaternion_changes_no_bit(tmp_path):
    stored = RANDOM.as_quat().astype(np.float32)
    found = arrays(worked_out(tmp_path, {"q": stored}, "q = rotation(q, 'quat_xyzw', 'quat_wxyz')"))["q"]
    assert found.tobytes() == stored[:, [3, 0, 1, 2]].tobytes()


def test_a_written_rotation_and_a_block_of_a_pose(tmp_path):
    poses = np.zeros((len(RANDOM), 4, 4))
    poses[:, :3, :3] = RANDOM.as_matrix()
    text = "r = compose([0, 0, pi/2], rotation(pose[:3, :3], 'matrix', 'axis_angle'), 'axis_angle')"
    expected = (Rotation.from_euler("z", 90, degrees=True) * RANDOM).as_rotvec()
    np.testing.assert_allclose(arrays(worked_out(tmp_path, {"pose": poses}, text))["r"], expected, atol=1e-9)


def test_what_is_no_rotation(tmp_path):
    episode = worked_out(tmp_path / "a", {"q": 3 * RANDOM.as_quat()}, "r = rotation(q, 'quat_xyzw', 'axis_angle')")
    np.testing.assert_allclose(episode.columns["r"], RANDOM.as_rotvec(), atol=1e-9)
    assert [note.code for note in episode.notes] == ["not-a-rotation"]
    for form, values in (("quat_xyzw", np.zeros((2, 4))), ("matrix", -np.eye(3)[None])):
        with pytest.raises(DataError, match="no rotation"):
            worked_out(tmp_path / form, {"q": values}, f"r = rotation(q, '{form}', 'axis_angle')")
