"""What is encoded comes back equal and of the same type, and anything else is refused by name."""

import dataclasses
import datetime
import enum
import math
from collections import OrderedDict
from zoneinfo import ZoneInfo

import msgpack
import numpy
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as numpy_strategies

from transport import codec, extensions
from transport.codec import LONG_BYTES, decode, encode, encode_pair, join_array, stream_decoder
from transport.errors import Unencodable

unhurried = settings(deadline=None, suppress_health_check=[HealthCheck.too_slow], database=None)


class Colour(enum.Enum):
    RED = 1
    GREEN = "green"


class Level(enum.IntEnum):
    HIGH = 3


@dataclasses.dataclass(frozen=True, slots=True)
class Pair:
    left: object
    right: object


texts = st.text(st.characters(exclude_categories=()))
plain_scalars = st.one_of(
    *(st.none(), st.booleans(), st.integers(-(2**63), 2**64 - 1)),
    *(st.floats(allow_nan=False), st.text(), st.binary()),
)
zones = st.sampled_from(
    [None, datetime.UTC, datetime.timezone(datetime.timedelta(hours=-3.5)), ZoneInfo("Asia/Tokyo")]
)
scalars = st.one_of(
    *(plain_scalars, texts, st.integers(-(2**200), 2**200), st.sampled_from([*Colour, *Level])),
    *(st.datetimes(timezones=zones), st.dates(), st.timedeltas()),
)
keys = st.integers() | texts | st.binary() | st.tuples(st.integers(), texts)
values = st.recursive(
    scalars,
    lambda inner: st.one_of(
        *(st.lists(inner), st.lists(inner).map(tuple)),
        *(st.dictionaries(keys, inner), st.builds(Pair, inner, inner)),
    ),
    max_leaves=12,
)


@unhurried
@given(values)
def test_a_value_comes_back_equal_with_its_types(value):
    back = decode(encode(value))
    assert back == value
    assert repr(back) == repr(value)


@unhurried
@given(
    st.recursive(plain_scalars, lambda inner: st.lists(inner) | st.dictionaries(st.text(), inner))
)
def test_plain_values_are_plain_msgpack(value):
    assert encode(value) == msgpack.packb(value)


@unhurried
@given(numpy_strategies.arrays(numpy_strategies.nested_dtypes(max_leaves=3), (2, 3)), st.booleans())
def test_an_array_keeps_its_dtype_shape_and_bytes(array, is_transposed):
    array = array.T if is_transposed else array
    back = decode(encode(array))
    assert (back.dtype, back.shape, back.tobytes()) == (array.dtype, array.shape, array.tobytes())
    assert back.flags.writeable


@pytest.mark.parametrize(
    "value",
    [
        *(numpy.float32(1.5), numpy.float64(0.1), numpy.int8(-3), numpy.bool_(True)),
        *(numpy.array(7), numpy.empty((0, 2)), numpy.datetime64("2020-01-02"), math.nan, -0.0),
        datetime.datetime(2021, 11, 7, 1, 30, fold=1, tzinfo=ZoneInfo("America/New_York")),
    ],
    ids=repr,
)
def test_odd_values_come_back_as_they_were(value):
    assert repr(decode(encode(value))) == repr(value)


@unhurried
@given(st.lists(values, max_size=5), st.integers(1, 50))
def test_a_stream_decodes_however_it_is_cut(items, piece_bytes):
    data, decoder, found = b"".join(map(encode, items)), stream_decoder(), []
    for start in range(0, len(data), piece_bytes):
        decoder.feed(data[start : start + piece_bytes])
        found += decoder
    assert found == items


@pytest.mark.parametrize("length", [0, 15, 16, 1 << 16])
def test_encoded_items_join_into_an_array(length):
    assert decode(join_array([encode(n) for n in range(length)])) == list(range(length))


@pytest.mark.parametrize("length", [1, LONG_BYTES - 1, LONG_BYTES])
@pytest.mark.parametrize("unit", [b"x", "x", "é", "\udc80", [0]], ids=ascii)
def test_the_two_parts_of_a_pair_are_one_value(unit, length):
    assert decode(b"".join(encode_pair("/root", unit * length))) == ["/root", unit * length]


@pytest.mark.parametrize("first", ["/root", "x" * 2000, (1, 2)], ids=len)
@pytest.mark.parametrize("fields", [1, 1000])
def test_a_long_array_is_read_into_memory_of_its_own(first, fields):
    sent = numpy.ones(LONG_BYTES // fields, [(f"field_{n}", "i2") for n in range(fields)])
    packed = bytearray(b"".join(encode_pair(first, sent)))

    arrived = codec.decode_long(memoryview(packed))
    packed[:] = bytes(len(packed))

    assert arrived[0] == first
    assert (arrived[1] == sent).all()
    assert arrived[1].flags.writeable


def test_long_text_outlives_its_last_other_reference():
    text = encode_pair("/root", "".join(["x"] * LONG_BYTES * 4))[1]
    others = ["".join(["y"] * LONG_BYTES * 4) for _ in range(8)]

    assert bytes(text).replace(b"x", b"y") == others[0].encode()
    assert b"y" not in bytes(text)


def test_a_subclass_of_a_plain_type_travels_as_its_base():
    class Name(str):
        pass

    assert repr(decode(encode(OrderedDict(a=Name("b"))))) == "{'a': 'b'}"


def test_a_dataclass_that_the_reader_lacks_keeps_its_fields_and_can_travel_back():
    unknown = extensions.pack(["no_such_module", "Order", {"id": 7}])
    data = msgpack.packb(msgpack.ExtType(extensions.DATACLASS, unknown))
    assert decode(data).id == 7
    assert encode(decode(data)) == data


def test_reading_a_dataclass_runs_no_constructor():
    built = []

    @dataclasses.dataclass
    class Noisy:
        def __post_init__(self):
            built.append(self)

    assert type(decode(encode(Noisy()))) is Noisy
    assert len(built) == 1


@unhurried
@given(st.integers(0, 20), st.binary(max_size=20) | values.map(encode))
def test_an_unreadable_extension_does_not_block_what_follows(code, payload):
    assert decode(msgpack.packb([msgpack.ExtType(code, payload), "next"]))[1] == "next"


def nested(wrap, depth):
    value = None
    for _ in range(depth):
        value = wrap([value])
    return value


def holding_itself():
    value = []
    value.append(value)
    return value


@pytest.mark.parametrize(
    ("make", "complaint"),
    [
        (set, "type set"),
        (lambda: {"deep": [(object(),)]}, "type object"),
        (lambda: Pair(print, 1), "builtin_function"),
        (lambda: numpy.array([None]), "Python objects"),
        (holding_itself, "recursion|nested"),
        (lambda: nested(tuple, 100), "nested"),
        (lambda: nested(list, 2000), "recursion|nested"),
    ],
)
def test_anything_else_is_refused_and_spoils_nothing(make, complaint):
    with pytest.raises(Unencodable, match=complaint):
        encode(["before", make()])
    assert decode(encode("after")) == "after"


def test_a_value_past_the_limit_is_refused_with_both_sizes(monkeypatch):
    monkeypatch.setattr(codec, "CONTENT_BYTES_MAX", 5 << 20)
    with pytest.raises(Unencodable, match=r"6,291,4\d\d bytes.* 5 MiB"):
        encode(bytes(6 << 20))
