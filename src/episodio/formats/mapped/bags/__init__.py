"""ROS bags and MCAP, read as a mapping says.

`reader` finds the episodes, whose bounds come from `episodes`. Each entry becomes a `feed`, chosen in `fields` by what
its `path` leads to: `numbers`, `joints`, `pictures` or `poses`. `timeline` puts the feeds' series on one clock, and
`drafting` writes a first mapping.
"""

from episodio.formats.mapped.bags.reader import BagReader

__all__ = ["BagReader"]
