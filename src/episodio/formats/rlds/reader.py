import re
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from episodio.containers import tfrecord
from episodio.containers.example import Example
from episodio.formats.contract.reader import Reader
from episodio.formats.rlds import decoding, features, shards
from episodio.formats.rlds.features import Leaf
from episodio.formats.rlds.layout import FEATURES, INFO, METADATA, Layout, read_layout
from episodio.model.columns import Column
from episodio.model.episode import Episode, ending_from_flags
from episodio.model.errors import DataError, blame, catch_damage
from episodio.model.manifest import Manifest
from episodio.model.notes import Kind, Note
from episodio.model.options import ReadOptions
from episodio.model.schema import TEXT, Alignment, Field, Role, Schema, array_dtype
from episodio.model.table import EpisodeRef, EpisodeTable
from episodio.model.view import View, locate_episode
from episodio.storage.files import entries, inside, read_bytes, read_json
from episodio.storage.handles import Recent

_OWN_FILE = re.compile(r"(dataset_info|features|metadata)\.json|.+\.tfrecord-\d+(-of-\d+)?|.+\.labels\.txt")
_STATISTICS_CACHE = re.compile(r"(dataset_statistics|action_proprio_stats)_[0-9a-f]+\.json")
_SAMPLED_EPISODES = 8
ABOUT = ("description", "citation", "redistributionInfo", "location")


class RldsReader(Reader):
    """An episode's `start` is its record's number in the shard, and its `detail` the shard's listed length."""

    format = "rlds"
    stores_splits = True

    def __init__(self, path: Path, schema: Schema, incomplete: DataError | None) -> None:
        super().__init__(path)
        self.schema, self._incomplete, self._indexes = schema, incomplete, Recent(256)

    @classmethod
    def detect(cls, path: Path) -> bool:
        if (path / FEATURES).is_file():
            return True
        info = read_json(path / INFO) if (path / INFO).is_file() else None
        return isinstance(info, dict) and isinstance(info.get("splits"), list)

    @classmethod
    def files(cls, path: Path) -> list[Path]:
        files = [file for file in entries(path)[0] if _OWN_FILE.fullmatch(file.name)]
        with catch_damage():
            known, listed = set(files), [path / shard.file for shard in read_layout(path).shards]
            files += [file for file in listed if file not in known and file.exists()]
        return files

    @classmethod
    def derived_files(cls, path: Path) -> list[Path]:
        return [file for file in entries(path)[0] if _STATISTICS_CACHE.fullmatch(file.name)]

    @classmethod
    def open(cls, path: Path, options: ReadOptions, manifest: Manifest | None) -> View:
        if (path / INFO).exists():
            layout = read_layout(path)
            incomplete, notes = shards.take_stock(path, layout)
        else:
            layout, notes = Layout("", "", (), (), {}), []
            incomplete = DataError(f"files are missing: {INFO} and the shards. Download or restore them.", path)
        schema = _read_schema(path, layout)
        if options.skip_bad:
            tables = shards.salvaged_tables(path, layout, notes)
        else:
            tables = [shards.table_of(shard, shard.episodes) for shard in layout.shards]
        reader, table = cls(path, schema, incomplete), EpisodeTable.chain(tables).renumbered()
        if options.last_row == "filler":
            schema = replace(schema, alignment=Alignment.FINAL_ROW)
        elif options.last_row == "auto" and not manifest and reader._ends_with_filler(table):
            schema = replace(schema, alignment=Alignment.FINAL_ROW, alignment_guessed=True)
            text = f"{path}: sampled episodes end in a row of zero action and reward, taken as filler (see --last-row)"
            notes.append(Note(Kind.INFO, "", text))
        return View.of(reader, schema, table, notes)

    def require_complete(self) -> None:
        if self._incomplete:
            raise self._incomplete

    def record_span(self, ref: EpisodeRef, use_cache: bool = False) -> tuple[int, int]:
        """Where the framed record starts, and its size. A straight copy has no use for the cache of offsets."""
        index = self._indexes.get(ref.file, lambda: shards.ShardIndex(self.file_of(ref), ref.detail))
        try:
            return index.span(ref.start, use_cache)
        except DataError as error:
            raise DataError(error.problem, locate_episode(self, ref)) from error.__cause__

    def record(self, ref: EpisodeRef, use_cache: bool = False) -> bytes:
        return tfrecord.read_record(self.file_of(ref), self.record_span(ref, use_cache)[0])

    def read(self, ref: EpisodeRef) -> Episode:
        example = Example(self.record(ref, use_cache=True))
        columns: dict[str, Column] = {
            key: decoding.step_column(example, spec.hints["rlds"], spec) for key, spec in self.schema.fields.items()
        }
        attributes, remarks = {}, []
        for key, spec in self.schema.attributes.items():
            leaf = spec.hints["rlds"]
            if leaf.optional and leaf.key not in example:
                attributes[key] = _absent(spec)
                remarks.append(Note(Kind.INVENTED, key, "is absent, and given its type's lowest value, as TFDS does"))
            else:
                attributes[key] = decoding.episode_value(example, leaf, spec)
        return Episode(columns, attributes, ending_from_flags(columns, self.schema), remarks=tuple(remarks))

    def _ends_with_filler(self, table: EpisodeTable) -> bool:
        """RLDS calls the last action invalid, yet robot converters store a real one. Only the values can tell."""
        actions = [key for key, spec in self.schema.with_role(Role.ACTION).items() if spec.is_numeric]
        last, acted = self.schema.key_of(Role.LAST), 0.0
        if not (last and actions):
            return False
        sampled = 0
        for ref in table.take(slice(_SAMPLED_EPISODES * 8)):
            if sampled == _SAMPLED_EPISODES:
                break
            if ref.problem:
                continue
            with catch_damage(), blame(self.path):  # Damage is reported when the episode itself is read.
                columns = self.read(ref).columns
                values = [np.asarray(columns[key]) for key in (*actions, *self.schema.with_role(Role.REWARD))]
                if not len(columns[last]):
                    continue
                if not np.any(columns[last][-1:]) or any(column[-1:].any() for column in values):
                    return False
                # Where zero actions are common, as with discrete ones, a last zero says little.
                steps = np.any([v[:-1].any(axis=tuple(range(1, v.ndim))) for v in values[: len(actions)]], axis=0)
                acted += 1 if np.size(steps) and np.all(steps) else 0.2 * np.any(steps)
                sampled += 1
        return acted >= 1


def _read_schema(path: Path, layout: Layout) -> Schema:
    has_file = (path / FEATURES).exists() or "features" not in layout.info
    tree = read_json(path / FEATURES) if has_file else layout.info["features"]
    with blame(path / (FEATURES if has_file else INFO)):
        leaves = [_with_labels(path, leaf) for leaf in features.parse(tree)]
        fields = {leaf.name: decoding.field_of(leaf) for leaf in leaves if leaf.is_step}
        attributes = {leaf.name: decoding.field_of(leaf) for leaf in leaves if not leaf.is_step}
    stored = read_json(path / METADATA) if (path / METADATA).exists() else {}
    about = {key: layout.info[key] for key in ABOUT if layout.info.get(key)}
    metadata = stored if isinstance(stored, dict) else {"metadata": stored}
    return Schema(fields, attributes, metadata=metadata, hints={"rlds": about})


def _with_labels(path: Path, leaf: Leaf) -> Leaf:
    if "classLabel" in leaf.node and (file := inside(path, leaf.labels_file)).exists():
        return replace(leaf, labels=read_bytes(file).decode())
    return leaf


def _absent(spec: Field) -> Any:
    dtype = array_dtype(spec.dtype)
    lowest: Any = "" if spec.dtype == TEXT else 0
    if dtype.kind in "fiu":
        lowest = (np.finfo if dtype.kind == "f" else np.iinfo)(dtype).min
    return np.full(spec.fixed_shape, lowest, dtype)[()]
