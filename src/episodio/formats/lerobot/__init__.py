"""LeRobot datasets. v2.py and v3.py hold what differs between the versions; the others serve both."""
