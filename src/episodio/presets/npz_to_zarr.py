"""RoboManipBaselines recordings to a Diffusion Policy replay buffer."""

from collections.abc import Sequence
from pathlib import Path

from episodio.engine.plan import Mode, make_plan
from episodio.engine.progress import Console
from episodio.engine.result import Conversion
from episodio.engine.run import run
from episodio.engine.select import validate
from episodio.formats.diffusion_policy import DiffusionPolicyReader, DiffusionPolicyWriter
from episodio.formats.robomanip.legacy import LegacyReader
from episodio.model.errors import DataError
from episodio.model.limits import positive
from episodio.model.notes import Kind, Note
from episodio.options.io import RunOptions, WriteOptions
from episodio.presets import NOT_IN_OUTPUT
from episodio.transforms import fields, images
from episodio.transforms.time import stride

_NAMES = {"command_joint_pos": "action", "measured_joint_pos": "joint", "front_rgb_image": "img"}


def _earlier_output(output: Path) -> list[Path]:
    return DiffusionPolicyReader.files(output) if output.exists() and DiffusionPolicyReader.detect(output) else []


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
    view = fields.keep(view, _NAMES, NOT_IN_OUTPUT)
    view = stride(fields.rename_by_user(images.resize(view, (320, 240), "linear"), _NAMES), skip)
    writer = DiffusionPolicyWriter(out_dir, WriteOptions())
    return run(make_plan(validate(view, options), writer, {"skip": skip}, Mode.UPDATE, _earlier_output), options)


def _selected(files: list[Path], keywords: Sequence[str], in_dir: Path, console: Console) -> list[Path]:
    """A keyword matches anywhere in the path, so `env1` also takes `env10`: hence the counts."""
    for keyword in keywords:
        count = sum(keyword in str(file) for file in files)
        text = "keyword {keyword!r} selected {count} of {total} files"
        kind = Kind.INFO if count else Kind.WARNING
        console.log_notes([Note(kind, "keyword", "", text, keyword=keyword, count=count, total=len(files))])
    selected = [file for file in files if any(keyword in str(file) for keyword in keywords)]
    if not selected:
        raise DataError(f"no path of its {len(files)} .npz files holds any of --train_keywords. Check them.", in_dir)
    return selected
