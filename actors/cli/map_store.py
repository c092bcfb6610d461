"""The results of `spawntree map` in a run directory."""

import json
import os
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, BinaryIO, Literal, TypedDict

from xxhash import xxh3_128_hexdigest

import actors
from actors.cli.map_jobs import to_json
from actors.cli.map_sources import Fingerprint, list_changed_files

Policy = Literal["keep", "discard"]

_STORE = "map-results.jsonl"
_SHOWN_FILES_MAX = 5


class _JobRecord(TypedDict):
    job: str
    """A hash of the job's name, which can hold a secret."""
    generation: int
    """How often the job's results were discarded."""
    sources: Fingerprint


class Store:
    """An append-only file. Each run writes a `_JobRecord`, then `[key, result]` for each success.

    A key stands for the job and the task, not for its line, so the file of tasks may be edited.
    """

    _file: BinaryIO

    def __init__(
        self, run_dir: Path, job: str, fingerprint: Fingerprint, policy: Policy | None
    ) -> None:
        """Raises `InvalidRequest` if there is no `policy` for results of other source code."""
        self._path, self._job, self._policy = run_dir / _STORE, job, policy
        self._record = _JobRecord(job=_hash(job), generation=0, sources=fingerprint)
        self._results: dict[str, str] = {}
        self._keys: list[str] = []
        self._offset = 0
        self._has_unattributed_results = False
        self._last_record: _JobRecord | None = None
        self._results_record: _JobRecord | None = None
        """The record that this job's stored results are valid for. Format 1 has none."""
        with suppress(FileNotFoundError, NotADirectoryError), self._path.open("rb") as file:
            self._read_records(file)

    @contextmanager
    def open(self, tasks: list[tuple[int, Any]]) -> Iterator[dict[int, str]]:
        """Yields the stored results by index in `tasks`. The run directory must be locked."""
        with self._path.open("a+b") as self._file:
            self._read_records(self._file)
            self._file.truncate(self._offset)
            self._record["generation"] += self._policy == "discard"
            self._write_line(json.dumps(self._record))
            # After a power loss, no result may appear below an older record.
            os.fsync(self._file.fileno())
            self._keys = list(self._compute_keys(tasks))
            results, self._results = self._results, {}
            yield {index: results[key] for index, key in enumerate(self._keys) if key in results}

    def add(self, index: int, result: str) -> None:
        self._write_line(f'["{self._keys[index]}", {result}]')

    def _write_line(self, line: str) -> None:
        self._file.write(f"{line}\n".encode())
        self._file.flush()

    def _compute_keys(self, tasks: list[tuple[int, Any]]) -> Iterator[str]:
        generation = self._record["generation"]
        job = [self._job, generation] if generation else self._job
        repeats: Counter[str] = Counter()
        for _, task in tasks:
            repeats[text := json.dumps(task, sort_keys=True)] += 1
            yield _hash([job, text, repeats[text]])

    def _read_records(self, file: BinaryIO) -> None:
        """Continue from the previous call, up to a torn or zeroed tail."""
        file.seek(self._offset)
        for line in file:
            if line.endswith(b"\n"):
                self._offset += len(line)
                # Results are independent, so a damaged line only makes its task run again.
                with suppress(ValueError):
                    self._apply_record(json.loads(line))
        self._check_sources()

    def _apply_record(self, record: Any) -> None:
        match record:
            case {"job": str(job), "generation": int(generation), "sources": dict()}:
                self._last_record = record
                if job == self._record["job"]:
                    if generation != self._record["generation"]:
                        self._record["generation"], self._results_record = generation, None
                    elif self._results_record or self._has_unattributed_results:
                        self._results_record = record
            case [str(key), result]:
                self._results[key] = to_json(result)
                if self._last_record is None:
                    self._has_unattributed_results = True
                elif self._last_record["job"] == self._record["job"]:
                    self._results_record = self._last_record

    def _check_sources(self) -> None:
        if self._policy or self._results_record is None:
            return
        changed = list_changed_files(self._results_record["sources"], self._record["sources"])
        if changed:
            names = ", ".join(changed[:_SHOWN_FILES_MAX])
            raise actors.InvalidRequest(
                f"{names}{', ...' if changed[_SHOWN_FILES_MAX:] else ''} changed after results "
                f"were stored in {self._path.parent}: use --keep-results to run only the "
                "remaining tasks, or --discard-results to run all tasks again"
            )


def _hash(value: object) -> str:
    return xxh3_128_hexdigest(json.dumps(value).encode())
