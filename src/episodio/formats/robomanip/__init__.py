"""RoboManipBaselines recordings: .npz until January 2025, and .hdf5 or .rmb since."""
