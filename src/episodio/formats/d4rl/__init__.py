"""D4RL: one HDF5 file of transitions, with flags on the last row of each episode."""
