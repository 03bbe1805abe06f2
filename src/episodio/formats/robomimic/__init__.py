"""robomimic's HDF5 files, and the dialects of LIBERO, MimicGen and Isaac Lab."""

from episodio.formats.robomimic.reader import RobomimicReader
from episodio.formats.robomimic.writer import RobomimicWriter

__all__ = ["RobomimicReader", "RobomimicWriter"]
