"""Reading LeRobot v2.0 and v2.1: a data file and a video for each episode, listed in JSON lines."""

from pathlib import Path

from episodio.codecs.video.track import Span, whole
from episodio.containers.parquet import ParquetRows
from episodio.formats.lerobot import layout
from episodio.formats.lerobot.reader import BaseReader, Entry, Listing
from episodio.model.errors import DataError, blame
from episodio.model.table import EpisodeRef, EpisodeTable
from episodio.storage.files import has_suffix, inside

DATA_PATH = "data/chunk-{episode_chunk:03d}/episode_{episode_index:06d}.parquet"
VIDEO_PATH = "videos/chunk-{episode_chunk:03d}/{video_key}/episode_{episode_index:06d}.mp4"


def file_name(template: str, index: int, key: str = "", chunk_size: int | None = None) -> str:
    chunk = index // int(chunk_size or layout.CHUNK_SIZE)
    return layout.fill(template, episode_chunk=chunk, chunk_index=chunk, episode_index=index, video_key=key)


class LeRobotV2Reader(BaseReader):
    format = "lerobot-v2"
    major = "v2."

    def _name(self, entry: str, default: str, index: int, key: str = "") -> str:
        return file_name(self.info.get(entry) or default, index, key, self.info.get("chunks_size"))

    def list_episodes(self) -> Listing:
        with blame(self.path / layout.EPISODE_LINES):
            lines = list(layout.read_lines(self.path / layout.EPISODE_LINES))
            entries = [Entry(int(line["episode_index"]), layout.first_task(line.get("tasks"))) for line in lines]
            lengths = [int(line["length"]) for line in lines]
        files = [self._name("data_path", DATA_PATH, entry.episode_index) for entry in entries]
        names = dict.fromkeys(name for line in lines for name in line)
        extras = {n: [line.get(n) for line in lines] for n in names if not layout.OWN_EPISODE_COLUMN.fullmatch(n)}
        return Listing(EpisodeTable.of(len(lines), file=files, length=lengths, detail=entries), extras, {})

    def list_tasks(self) -> dict[int, str]:
        with blame(path := self.path / layout.TASK_LINES):
            return {int(line["task_index"]): str(line["task"]) for line in layout.read_lines(path)}

    def is_missing_episodes(self, listed: int) -> bool:
        return sum(has_suffix(file, ".parquet") for file in self.source_files()) > listed

    def require_rows(self, rows: ParquetRows, ref: EpisodeRef) -> None:
        if len(rows) != ref.length:
            raise DataError(f"the file has {len(rows)} rows, but episodes.jsonl says {ref.length}. Repair one of them.")

    def video_file(self, key: str, entry: Entry) -> Path:
        return inside(self.path, self._name("video_path", VIDEO_PATH, entry.episode_index, key))

    def video_span(self, key: str, ref: EpisodeRef) -> Span:
        return whole(self.video_file(key, ref.detail), ref.length)
