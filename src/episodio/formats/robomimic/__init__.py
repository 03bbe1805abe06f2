"""robomimic's HDF5 files, and the dialects of LIBERO, MimicGen and Isaac Lab."""
