"""LeRobot datasets. The modules named v2_ and v3_ hold what differs between the versions; the others serve both."""
