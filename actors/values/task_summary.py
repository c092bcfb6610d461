"""A bounded summary of a task's content, by which a repeated spawn is compared with the first."""

import dataclasses
import reprlib
from contextlib import suppress
from os.path import commonprefix
from typing import Any, NamedTuple

from msgpack import ExtType, Packer, unpackb
from xxhash import xxh3_128_digest

_PREVIEW_LENGTH_MAX = 2000
_EXCERPT_LENGTH = 120
_MAP_CODE = 127


class TaskSummary(NamedTuple):
    digest: bytes
    """Equal for equal contents, whatever the order of their dicts."""
    preview: str


def summarize_task(content: object, encoded: bytes, encrypted: bytes | None) -> TaskSummary:
    digest = _compute_digest(encoded) + (xxh3_128_digest(encrypted) if encrypted else b"")
    return TaskSummary(digest, _Preview().repr(content)[:_PREVIEW_LENGTH_MAX])


def summarize_encoded_task(encoded: bytes, encrypted: bytes | None) -> TaskSummary:
    """For the supervisor, which decodes no extension type."""
    content = unpackb(encoded, strict_map_key=False, unicode_errors="surrogatepass")
    return summarize_task(content, encoded, encrypted)


def describe_difference(stored: TaskSummary, requested: TaskSummary) -> str:
    """Quote both previews around their first differing character."""
    if stored.preview == requested.preview:
        return f"both begin {_get_excerpt(stored.preview, 0)} and differ in a part not shown"
    index = len(commonprefix([stored.preview, requested.preview]))  # noqa: RUF071
    start = 0 if index < _EXCERPT_LENGTH * 3 // 4 else index - _EXCERPT_LENGTH // 2
    return (
        f"its first task is {_get_excerpt(stored.preview, start)}, "
        f"and this one is {_get_excerpt(requested.preview, start)}"
    )


def _get_excerpt(preview: str, start: int) -> str:
    end = start + _EXCERPT_LENGTH
    return ("..." if start else "") + preview[start:end] + ("..." if preview[end:] else "")


def _compute_digest(encoded: bytes) -> bytes:
    """Decoding replaces each map and extension by its digest, so no class is looked up."""
    pack = Packer(unicode_errors="surrogatepass", buf_size=256).pack

    def digest_map(pairs: list[tuple[Any, Any]]) -> ExtType:
        return ExtType(_MAP_CODE, xxh3_128_digest(b"".join(sorted(map(pack, pairs)))))

    def digest_extension(code: int, payload: bytes) -> ExtType:
        return ExtType(code, digest_value(payload))

    def digest_value(data: bytes) -> bytes:
        # An `ExtType` of the user's own need not hold msgpack.
        with suppress(ValueError):
            value = unpackb(
                data,
                object_pairs_hook=digest_map,
                ext_hook=digest_extension,
                strict_map_key=False,
                unicode_errors="surrogatepass",
            )
            data = pack(value)
        return xxh3_128_digest(data)

    return digest_value(encoded)


class _Preview(reprlib.Repr):
    """A `repr` with sorted dicts that stops at `_PREVIEW_LENGTH_MAX`, however large the value."""

    def __init__(self) -> None:
        super().__init__()
        self.maxdict = self.maxlist = self.maxtuple = 100
        self.maxstring = self.maxother = _PREVIEW_LENGTH_MAX // 4
        self._remaining_length = _PREVIEW_LENGTH_MAX

    def repr1(self, value: Any, level: int) -> str:
        remaining_length = self._remaining_length
        if remaining_length <= 0:
            return "..."
        kind = type(value)
        if dataclasses.is_dataclass(kind):
            names = [field.name for field in dataclasses.fields(kind)]
            fields = {name: getattr(value, name, None) for name in names}
            text = f"{kind.__name__}({self.repr_dict(fields, level)})"
        elif isinstance(value, dict):
            text = self.repr_dict(value, level)
        elif isinstance(value, list):
            text = self.repr_list(value, level)
        elif isinstance(value, tuple):
            text = self.repr_tuple(value, level)
        elif isinstance(value, str | bytes):
            text = self.repr_str(value, level)  # type: ignore[arg-type]
        else:
            text = self.repr_instance(value, level)
        self._remaining_length = remaining_length - len(text)
        return text
