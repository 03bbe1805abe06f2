"""A mix, as LeRobot's loader gives it."""


def rows(path):
    from lerobot.datasets.lerobot_dataset import LeRobotDataset

    dataset = LeRobotDataset("local/mix", root=path, video_backend="pyav")
    steps = [dataset[at] for at in range(len(dataset))]
    columns = [[step[key].tolist() for step in steps] for key in ("action", "mask_action", "source_index")]
    return *columns, [step["observation.images.wrist"].max().item() for step in steps]
