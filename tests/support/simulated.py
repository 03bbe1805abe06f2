"""Demonstrations as a simulator records them, with more in them than a policy may see."""

import numpy as np

import episodio
from support.frames import numbered_frames

LENGTHS = (20, 17, 23)
TASKS = ("lift the cube", "stack the cubes", "lift the cube")


def ramp(episode, width, offset=0):
    """Each value tells its episode, step and element."""
    rows = 64 * episode + np.arange(LENGTHS[episode])
    return (offset + rows[:, None] / 256 + np.arange(width) / 1024).astype(np.float32)


def demonstration(number, action_width=7):
    steps = np.arange(LENGTHS[number])
    observation = {
        "actions": ramp(number, action_width, 9),
        "object": ramp(number, 5, 8),
        "snake_pos": ramp(number, 3, 7),
        "robot0_joint_pos": ramp(number, 6, 2),
        "robot0_gripper_qpos": ramp(number, 2, 1),
        "agentview_image": numbered_frames(64 * number + steps),
        "robot0_eye_in_hand_image": numbered_frames(64 * number + 32 + steps),
        "agentview_depth": np.broadcast_to(ramp(number, 1, 0.5)[:, None, None], (len(steps), 48, 64, 1)),
    }
    action, task = ramp(number, action_width), np.full(len(steps), TASKS[number])
    return {"observation": observation, "action": action, "reward": action[:, 0], "task": task}


def save_demonstrations(path, format="npz", action_width=7):
    episodes = (demonstration(number, action_width) for number in range(len(LENGTHS)))
    episodio.write(episodes, path, format=format, fps=10, progress=False)
    return path
