"""LeRobot v3.0."""

from episodio.formats.lerobot.v3_reader import LeRobotReader
from episodio.formats.lerobot.v3_writer import LeRobotWriter

__all__ = ["LeRobotReader", "LeRobotWriter"]
