import re
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from episodio.containers import tfrecord
from episodio.containers.example import Example
from episodio.formats.base.reader import Reader
from episodio.formats.rlds import features, records, shards
from episodio.formats.rlds.features import Leaf
from episodio.formats.rlds.shards import FEATURES, INFO, METADATA, SHARD_FILE, Layout, read_layout
from episodio.model.columns import Column, column_or_error
from episodio.model.episode import EpisodeData, ending_from_flags
from episodio.model.errors import DataError, catch_data_error, error_context, parsing, parsing_metadata
from episodio.model.inventory import Item, items, unclaimed
from episodio.model.manifest import Manifest
from episodio.model.notes import Kind, Note
from episodio.model.schema import TEXT, Alignment, Field, Role, Schema, array_dtype
from episodio.model.table import EpisodeRef, EpisodeTable
from episodio.model.view import View, locate_episode
from episodio.options.formats import LastRowOptions
from episodio.storage.cache import LruCache
from episodio.storage.files import entries, has_suffix, inside, read_bytes, read_json
from episodio.transforms.alignment import filler_assumption

_OWN_FILE = re.compile(r"(dataset_info|features|metadata)\.json|.+\.tfrecord-\d+(-of-\d+)?|.+\.labels\.txt")
_STATISTICS_CACHE = re.compile(r"(dataset_statistics|action_proprio_stats)_[0-9a-f]+\.json")
_SAMPLED_EPISODES = 8
_SHARED_RECORD_BYTES = 32 << 20
ABOUT = "dataset_info"  # In the metadata: what that file says beyond the dataset's structure, such as its citation.
LABEL_NAMES = "label-names"
_STRUCTURE = re.compile(
    r"name|version|splits|features|schema|(alternative_?)?file_?formats?|size_?in_?bytes", re.IGNORECASE
)


class RldsReader(Reader):
    """An episode's `start` is its record's number in the shard, and its `detail` the shard's listed length."""

    format = "rlds"
    stores_splits = True

    def __init__(self, path: Path, schema: Schema, incomplete: DataError | None) -> None:
        super().__init__(path)
        self.schema, self._incomplete, self._indexes = schema, incomplete, LruCache(256)
        self._large = LruCache(1, finds_used=True)  # Workers that take segments of one episode share its record.
        self._claimed = items("column", (key for leaf in self._leaves for key in records.stored_keys(leaf)))

    @classmethod
    def detect(cls, path: Path) -> bool:
        if (path / FEATURES).is_file():
            return True
        info = read_json(path / INFO) if (path / INFO).is_file() else None
        return isinstance(info, dict) and isinstance(info.get("splits"), list)

    @classmethod
    def files(cls, path: Path) -> list[Path]:
        files = [file for file in entries(path)[0] if _OWN_FILE.fullmatch(file.name)]
        with catch_data_error():
            known, listed = set(files), [path / shard.file for shard in read_layout(path).shards]
            files += [file for file in listed if file not in known and file.exists()]
        return files

    @classmethod
    def derived_files(cls, path: Path) -> list[Path]:
        files = entries(path)[0]
        return [
            file for file in files if _STATISTICS_CACHE.fullmatch(file.name) or file.name == shards.TRAINER_STATISTICS
        ]

    @classmethod
    def open(cls, path: Path, options: LastRowOptions, manifest: Manifest | None) -> View:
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
        is_guessed = options.last_row == "auto" and (
            manifest.schema.alignment_guessed if manifest else reader._ends_with_filler(table)
        )
        if is_guessed or options.last_row == "filler":
            schema = replace(schema, alignment=Alignment.FINAL_ROW, alignment_guessed=is_guessed)
        names = Note(Kind.LOSS, LABEL_NAMES, "", "only RLDS output keeps its class names")
        notes += [names.about(leaf.name) for leaf in reader._leaves if leaf.labels]
        view = View.of(reader, schema, table, notes)
        text = "{path}: sampled episodes end in a row of zero action and reward, taken as filler (see --last-row)"
        guess = filler_assumption(
            schema, Note(Kind.INFO, "filler", "", text, path=path), "--last-row real or --last-row filler"
        )
        return view.assuming(guess) if is_guessed else view

    @property
    def _leaves(self) -> list[Leaf]:
        return [spec.hints["rlds"] for spec in (*self.schema.fields.values(), *self.schema.attributes.values())]

    def left(self) -> list[Item]:
        found = (
            file.name
            for file in self.source_files()
            if has_suffix(file, ".labels.txt") or SHARD_FILE.fullmatch(file.name)
        )
        listed = [shard.file for shard in read_layout(self.path).shards] if (self.path / INFO).exists() else []
        return unclaimed(
            items("file", found),
            items("file", [*listed, *(leaf.labels_file for leaf in self._leaves if leaf.labels is not None)]),
        )

    def declarations(self) -> dict[str, dict[str, Any]]:
        return {
            leaf.name: {"class names": leaf.labels, "description": leaf.node.get("description")}
            for leaf in self._leaves
        }

    def require_complete(self) -> None:
        if self._incomplete:
            raise self._incomplete

    def record_span(self, ref: EpisodeRef, use_cache: bool = False) -> tuple[int, int]:
        """Where the framed record starts, and its size. A straight copy has no use for the cache of offsets."""
        index = self._indexes.get(ref.file, lambda: shards.ShardIndex(self.file_of(ref), ref.detail))
        with error_context(locate_episode(self, ref)):
            return index.span(ref.start, use_cache)

    def record(self, ref: EpisodeRef, use_cache: bool = False) -> bytes:
        return tfrecord.read_record(self.file_of(ref), self.record_span(ref, use_cache)[0])

    def read(self, ref: EpisodeRef) -> EpisodeData:
        def parse() -> Example:
            return Example(self.record(ref, use_cache=True))

        is_large = self.record_span(ref, use_cache=True)[1] > _SHARED_RECORD_BYTES
        example = self._large.get((ref.file, ref.start), parse) if is_large else parse()
        columns: dict[str, Column] = {
            key: column_or_error(key, records.step_column, example, spec.hints["rlds"], spec)
            for key, spec in self.schema.fields.items()
        }
        attributes, notes = {}, []
        for key, spec in self.schema.attributes.items():
            leaf = spec.hints["rlds"]
            if leaf.optional and leaf.key not in example:
                attributes[key] = _absent(spec)
                text = "is absent, and given its type's lowest value, as TFDS does"
                notes.append(Note(Kind.INVENTED, "absent", key, text))
            else:
                attributes[key] = records.episode_value(example, leaf, spec)
        left = unclaimed(items("column", example.keys()), self._claimed)
        ending = ending_from_flags(columns, self.schema)
        return EpisodeData(columns, attributes, ending, left=tuple(left), notes=tuple(notes))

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
            with catch_data_error(), parsing(self.path):  # Damage is reported when the episode itself is read.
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
    with parsing_metadata(path / (FEATURES if has_file else INFO)):
        leaves = [_with_labels(path, leaf) for leaf in features.parse(tree)]
        fields = {leaf.name: records.field_of(leaf) for leaf in leaves if leaf.is_step}
        attributes = {leaf.name: records.field_of(leaf) for leaf in leaves if not leaf.is_step}
    stored = read_json(path / METADATA) if (path / METADATA).exists() else {}
    about = {key: value for key, value in layout.info.items() if value and not _STRUCTURE.fullmatch(key)}
    metadata = stored if isinstance(stored, dict) else {"metadata": stored}
    return Schema(fields, attributes, metadata=metadata | ({ABOUT: about} if about else {}))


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
