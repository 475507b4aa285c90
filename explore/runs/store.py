"""A folder with one record for each story that a stage has finished."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar
from urllib.parse import unquote

from explore.stories.corpus import natural_order
from explore.system.files import file_name, is_hashed, read_record, write_record

T = TypeVar("T")

# Where a file's name does not tell its story's id, a file beside it does.
_ID = ".id"


@dataclass(frozen=True, eq=False)
class StoryStore(Mapping[str, T]):
    """Records by story id, in natural order. Each is read from its file whenever it is asked for."""

    folder: Path
    record_type: type[T]
    name_file: Callable[[str], str] = file_name
    upgrade: Callable[[T], T] | None = None

    def __getitem__(self, story_id: str) -> T:
        if story_id not in self:
            raise KeyError(story_id)
        record = read_record(self._path(story_id), self.record_type)
        return self.upgrade(record) if self.upgrade else record

    def __setitem__(self, story_id: str, record: T) -> None:
        path = self._path(story_id)
        if is_hashed(path.stem):
            write_record(path.with_suffix(_ID), story_id)
        write_record(path, record)

    def __contains__(self, story_id: object) -> bool:
        return self._path(str(story_id)).exists()

    def __iter__(self) -> Iterator[str]:
        return iter(sorted(map(_read_id, self._list_files()), key=natural_order))

    def __len__(self) -> int:
        return len(self._list_files())

    def _path(self, story_id: str) -> Path:
        return self.folder / f"{self.name_file(story_id)}.json"

    def _list_files(self) -> list[Path]:
        # macOS leaves a file named ._NAME beside each one that it copies.
        return [file for file in self.folder.glob("*.json") if not file.name.startswith("._")]


def _read_id(file: Path) -> str:
    return read_record(file.with_suffix(_ID), str) if is_hashed(file.stem) else unquote(file.stem)
