"""RoboManipBaselines recordings to a Diffusion Policy replay buffer."""

from collections.abc import Sequence
from pathlib import Path

from episodio.engine.outcome import Conversion
from episodio.engine.plan import make_plan
from episodio.engine.progress import Console
from episodio.engine.run import run
from episodio.engine.screening import screen
from episodio.formats.diffusion_policy import DiffusionPolicyReader, DiffusionPolicyWriter
from episodio.formats.robomanip.legacy import LegacyReader
from episodio.model.errors import DataError
from episodio.model.notes import Kind, Note
from episodio.model.options import RunOptions, WriteOptions
from episodio.model.parsing import positive
from episodio.transforms import fields, pictures
from episodio.transforms.stride import stride

_NAMES = {"command_joint_pos": "action", "measured_joint_pos": "joint", "front_rgb_image": "img"}


class _StoreWriter(DiffusionPolicyWriter):
    def earlier_output(self) -> list[Path]:
        is_store = self.output.exists() and DiffusionPolicyReader.detect(self.output)
        return DiffusionPolicyReader.files(self.output) if is_store else []


def npz_to_zarr(
    in_dir: Path, out_dir: Path, skip: int, keywords: Sequence[str] | None, options: RunOptions
) -> Conversion:
    positive("--skip", skip)
    files = sorted(LegacyReader.files(in_dir), key=str)
    if keywords is not None and files:
        files = _selected(files, keywords, in_dir, Console(quiet=not options.progress))
    view = LegacyReader.over(in_dir, files, by_vote=options.skip_bad)
    for key in _NAMES.keys() - view.schema.fields.keys():
        raise DataError(f"it has no field {key}. `episodio convert --keep` takes other fields.", files[0])
    view = fields.keep(view, _NAMES, "not part of this command's output")
    view = stride(fields.rename_by_user(pictures.resize(view, (320, 240), "linear"), _NAMES), skip)
    view = screen(view, options)
    return run(make_plan(view, _StoreWriter(out_dir, WriteOptions()), {"skip": skip}, is_drop_in=True), options)


def _selected(files: list[Path], keywords: Sequence[str], in_dir: Path, console: Console) -> list[Path]:
    """A keyword matches anywhere in the path, so `env1` also takes `env10`: hence the counts."""
    for keyword in keywords:
        count = sum(keyword in str(file) for file in files)
        text = f"keyword {keyword!r} selected {count} of {len(files)} files"
        console.tell([Note(Kind.INFO if count else Kind.WARNING, "", text)])
    selected = [file for file in files if any(keyword in str(file) for keyword in keywords)]
    if not selected:
        raise DataError(f"no path of its {len(files)} .npz files holds any of --train_keywords. Check them.", in_dir)
    return selected
