"""Where panels go under a title: side by side, and on further rows when there are many."""

from collections.abc import Sequence
from math import ceil

from PIL import Image

from episodio.analysis.preview.drawing import BACKGROUND, GAP, LINE_HEIGHT, MUTED, write_line

_NARROWEST = 320  # Leaves room for a title.


class Layout:
    """For panels of one height. Its size is even, as H.264 needs."""

    def __init__(self, sizes: Sequence[tuple[int, int]], most_in_row: int) -> None:
        self.sizes, row_height = list(sizes), sizes[0][1] + LINE_HEIGHT
        row_count = ceil(len(sizes) / most_in_row)
        in_row = ceil(len(sizes) / row_count)
        rows = [[width for width, _ in sizes[at : at + in_row]] for at in range(0, len(sizes), in_row)]
        self.places = [
            (GAP * (column + 1) + sum(widths[:column]), GAP + LINE_HEIGHT + row * row_height)
            for row, widths in enumerate(rows)
            for column in range(len(widths))
        ]
        width = max(_NARROWEST, *(sum(widths) + GAP * (len(widths) + 1) for widths in rows))
        height = GAP + LINE_HEIGHT + len(rows) * row_height + GAP // 2
        self.size = (width + width % 2, height + height % 2)

    def backdrop(self, title: str, labels: Sequence[str], spared: int = 0) -> Image.Image:
        """The title leaves `spared` pixels free at its right."""
        image = Image.new("RGB", self.size, BACKGROUND)
        write_line(image, (GAP, GAP // 2), title, self.size[0] - 2 * GAP - spared)
        for label, (x, y), (width, height) in zip(labels, self.places, self.sizes, strict=True):
            write_line(image, (x, y + height), label, width, MUTED)
        return image

    def fill(self, backdrop: Image.Image, panels: Sequence[Image.Image]) -> Image.Image:
        image = backdrop.copy()
        for panel, place in zip(panels, self.places, strict=False):
            image.paste(panel, place)
        return image
