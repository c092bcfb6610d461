"""A value arrives equal or is refused, and no stored record blocks a reader."""

import collections
import dataclasses
import datetime
import enum
import functools
import gc
import subprocess
import sys
import threading
import typing
from zoneinfo import ZoneInfo

import msgpack
import numpy
import pandas
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from transport import extensions
from transport.codec import LONG_BYTES, decode, encode, encode_pair
from transport.errors import Unencodable
from transport.layout import TAIL
from transport.link import encode_unlimited
from transport.log import Log
from transport.reader import Reader
from transport.validation import measure_value

SEEDED = settings(
    deadline=None, derandomize=True, database=None, suppress_health_check=list(HealthCheck)
)
T = typing.TypeVar("T")


class Permission(enum.IntFlag):
    READ = 1
    WRITE = 2


class Style(enum.Flag):
    BOLD = 1
    ITALIC = 2


class Point(tuple, enum.Enum):
    ORIGIN = (0, 0)


class Ratio(enum.Enum):
    UNKNOWN = float("nan")


class Cost(enum.StrEnum):
    TOKENS = "tokens"


class Count(int):
    def __int__(self):
        return 0


class Moment(datetime.datetime):
    pass


class FrozenDict(dict):
    def __hash__(self):
        return hash(tuple(self))


class MultiDict(dict):
    def __iter__(self):
        return super().__iter__()

    def __getitem__(self, key):
        return super().__getitem__(key)[0]


class KeyedZone(datetime.tzinfo):
    key = "Asia/Tokyo"

    def utcoffset(self, moment):
        return datetime.timedelta(hours=1)

    def dst(self, moment):
        return None


class FoldingZone(KeyedZone):
    def utcoffset(self, moment):
        return datetime.timedelta(hours=moment.fold)


@dataclasses.dataclass(frozen=True)
class Box(typing.Generic[T]):
    item: T


@dataclasses.dataclass
class Order:
    count: int
    total: int = dataclasses.field(init=False)

    def __post_init__(self):
        self.total, self.label = self.count * 2, f"{self.count} items"

    @functools.cached_property
    def lock(self):
        return threading.Lock()


class Tagged:
    __slots__ = ("tag",)


@dataclasses.dataclass(slots=True)
class Slotted(Tagged):
    count: int

    def __post_init__(self):
        self.tag = "set later"


class Doubling:
    def __get__(self, instance, owner):
        return instance.doubled if instance else 0

    def __set__(self, instance, value):
        instance.doubled = value * 2


@dataclasses.dataclass
class Described:
    count: int = Doubling()


@dataclasses.dataclass
class Batch(list):
    name: str


@dataclasses.dataclass
class Guarded:
    def __post_init__(self):
        self.lock = threading.Lock()


ACCEPTED = [
    Permission.READ | Permission.WRITE,
    Permission(8),
    Style(0),
    ~Style.BOLD,
    Point.ORIGIN,
    Ratio.UNKNOWN,
    Count(5),
    Count(1 << 70),
    Moment(2020, 1, 2),
    datetime.datetime(2020, 1, 2, tzinfo=KeyedZone()),
    datetime.datetime(2021, 11, 7, 1, 30, fold=1, tzinfo=ZoneInfo("America/New_York")),
    pandas.Timestamp("2020-01-02 03:04:05.000006", tz="Europe/Paris"),
    pandas.Timedelta(microseconds=-1),
    msgpack.ExtType(42, b"\x01"),
    msgpack.Timestamp(1, 2),
    bytearray(b"ab"),
    memoryview(b"ab"),
    numpy.str_(""),
    numpy.str_("a\0"),
    numpy.bytes_(b""),
    numpy.bytes_(b"a\0"),
    numpy.str_("text"),
    collections.Counter("aab"),
    FrozenDict(a=1),
    Box[int](1),
    Order(2),
    Slotted(2),
    Described(2),
]
REFUSED = [
    (pandas.NaT, "NaTType"),
    (pandas.NA, "NAType"),
    (pandas.Timestamp(1), "Timestamp"),
    (pandas.Timedelta(1), "Timedelta"),
    (pandas.Series([1]), "Series"),
    (datetime.datetime(2020, 1, 2, tzinfo=FoldingZone()), "FoldingZone"),
    (msgpack.ExtType(extensions.TUPLE, b"\x90"), "reserved"),
    (msgpack.Timestamp(1 << 70), "large"),
    (memoryview(b"abcd").cast("i"), "memoryview"),
    (memoryview(b"abcd")[::2], "contiguous"),
    (numpy.ma.array([1, 2], mask=[0, 1]), "MaskedArray"),
    (numpy.zeros(LONG_BYTES, "i1,i1")[["f1", "f0"]], "out-of-order"),
    (MultiDict(a=[1, 2]), "MultiDict"),
    ({FrozenDict(a=1): 1}, "unhashable"),
    ({(1, Box(FrozenDict(a=1))): 1}, "unhashable"),
    (Batch("name"), "subclass of list"),
    (Guarded(), "type lock"),
]


def nest_values(leaves):
    return st.recursive(
        leaves,
        lambda inner: st.one_of(
            st.lists(inner),
            st.lists(inner).map(tuple),
            st.dictionaries(st.text(), inner),
            st.builds(Box, inner),
        ),
        max_leaves=6,
    )


@pytest.mark.parametrize("value", ACCEPTED, ids=lambda value: type(value).__name__)
def test_an_unusual_value_arrives_equal(value):
    assert value == decode(encode(value))


@pytest.mark.parametrize(("value", "cause"), REFUSED, ids=[cause for _, cause in REFUSED])
def test_a_value_that_would_change_is_refused(value, cause):
    with pytest.raises(Unencodable, match=cause):
        encode_pair("/root", value)


@SEEDED
@given(nest_values(st.sampled_from([*ACCEPTED, *(value for value, _ in REFUSED[:8])])))
def test_any_nesting_arrives_equal_or_is_refused(value):
    try:
        data = encode(value)
    except Unencodable:
        return
    assert value == decode(data)


@SEEDED
@given(nest_values(st.sampled_from(ACCEPTED) | st.text() | st.integers() | st.floats()))
def test_the_measured_size_is_a_close_lower_bound(value):
    size = len(encode(value))
    assert size / 2 - 8 <= measure_value(value, 1 << 30) <= size


def test_a_dataclass_keeps_attributes_that_are_not_fields():
    order = Order(2)
    with order.lock:
        order_copy, slotted_copy = decode(encode([order, Slotted(1)]))

    assert vars(order_copy) == {"count": 2, "total": 4, "label": "2 items"}
    assert slotted_copy.tag == "set later"


@pytest.mark.parametrize("value", [["a", (1, 2)], ["a", {"k": [1 << 70]}], {"k": "\udc80"}])
def test_encoding_during_a_collection_corrupts_neither_value(value):
    inner, thresholds = [], gc.get_threshold()

    def encode_inner(_phase, _details):
        inner.append(encode(["b", {"k": 1}]))

    gc.callbacks.append(encode_inner)
    try:
        outer = []
        for index in range(200):
            gc.set_threshold(1 + index % 7)
            outer.append(encode(value))
    finally:
        gc.set_threshold(*thresholds)
        gc.callbacks.remove(encode_inner)

    assert [decode(data) for data in set(outer)] == [value]
    assert [decode(data) for data in set(inner)] == [["b", {"k": 1}]]


def read_around(tmp_path, body):
    """The bodies of three records, of which `body` is the second."""
    Log.create(file := str(tmp_path / "log"))
    log = Log(file)
    log.reopen()
    reader, start = Reader(log), log.words[TAIL]
    log.append(encode("first read"))
    _, start = reader.read(start)
    for record in (encode("before"), body, encode("after")):
        log.append(record)
    records, _ = reader.read(start)
    assert [records[0][2], records[2][2]] == ["before", "after"]
    return records[1][2]


@pytest.mark.parametrize("padding", ["", "x" * LONG_BYTES], ids=len)
@pytest.mark.parametrize(
    ("stored", "expected"),
    [
        (b"\x81\x91\x01\x02", [([1], 2)]),
        (b"\xa1\xff", msgpack.ExtType(0, b"\xa1\xff")),
        (b"\x92\x01\xd4\xff\x00", [1, msgpack.ExtType(0, b"\xd4\xff\x00")]),
    ],
    ids=["unhashable key", "invalid text", "invalid timestamp"],
)
def test_an_undecodable_record_blocks_no_other(tmp_path, stored, expected, padding):
    assert read_around(tmp_path, b"\x92" + encode(padding) + stored) == [padding, expected]


def encode_instance_of(module):
    parts = extensions.pack([module, "Order", {"id": 7}])
    return msgpack.packb(msgpack.ExtType(extensions.DATACLASS, parts))


@pytest.mark.parametrize("error", ["SystemExit", "RuntimeError"])
def test_a_module_that_fails_on_import_runs_once(tmp_path, monkeypatch, capsys, error):
    (tmp_path / "failing_module.py").write_text(f"print('imported'); raise {error}")
    monkeypatch.syspath_prepend(tmp_path)
    body = b"\x92" + encode_instance_of("failing_module") * 2

    assert [order.id for order in read_around(tmp_path, body)] == [7, 7]
    assert capsys.readouterr().out == "imported\n"


def test_an_interrupt_during_an_import_gets_through_only_once(tmp_path, monkeypatch):
    (tmp_path / "interrupted_module.py").write_text("raise KeyboardInterrupt")
    monkeypatch.syspath_prepend(tmp_path)

    with pytest.raises(KeyboardInterrupt):
        decode(encode_instance_of("interrupted_module"))
    assert decode(encode_instance_of("interrupted_module")).id == 7


def test_requests_carry_names_and_numbers_as_plain_values():
    request = [{Cost.TOKENS: numpy.float64(1.5)}, Permission.READ, numpy.str_("a")]
    assert encode_unlimited(request) == msgpack.packb([{"tokens": 1.5}, 1, "a"])


def test_without_class_imports_decoding_imports_nothing_and_changes_nothing():
    program = """
import sys
from transport import codec, extensions, link
extensions.disable_class_imports()
before = set(sys.modules)
opaque, scalars, long_array = codec.decode(sys.stdin.buffer.read())
codec.decode_long(memoryview(long_array))
answer = [link.encode_unlimited(codec.decode(opaque)), codec.decode(scalars)]
sys.stdout.buffer.write(link.encode_unlimited([*answer, list(set(sys.modules) - before)]))
"""
    moment = datetime.datetime(2020, 1, 2, tzinfo=ZoneInfo("Asia/Tokyo"))
    opaque = encode([Order(1), numpy.arange(3), numpy.int8(1), moment, (1, 1 << 70)])
    scalars = encode({Cost.TOKENS: numpy.float64(1.5), numpy.str_("é"): Permission.READ})
    data = encode([opaque, scalars, encode(["/root", numpy.zeros(LONG_BYTES)])])

    output = subprocess.check_output([sys.executable, "-c", program], input=data)

    copy, plain, imported = decode(output)
    assert (copy, repr(plain)) == (opaque, "{'tokens': 1.5, 'é': 1}")
    assert [name for name in imported if not name.startswith("encodings")] == []
