"""RoboManipBaselines recordings: .npz until January 2025, and .hdf5 or .rmb since."""

from episodio.formats.robomanip.current import RecordingReader
from episodio.formats.robomanip.legacy import RobomanipReader

__all__ = ["RecordingReader", "RobomanipReader"]
