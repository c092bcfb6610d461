"""A damaged file is refused, or read as far as it is sound. It never yields a wrong record."""

import os
from pathlib import Path
from random import Random

import pytest

from tests.transport.logs import Consumer, new_log
from transport import layout, recovery
from transport.codec import encode
from transport.errors import LogDamaged
from transport.layout import FRAME_BYTES, HEADER_BYTES, RELEASED, TAIL
from transport.reader import Reader

_SEQUENCE_BYTES = range(2, 10)


def fill(file, random):
    """A log whose space has been reused, its unreleased values, and all that it ever held."""
    log, written, released = new_log(file), [], 0
    consumer = Consumer(log)
    for number in range(random.randrange(1, 40)):
        if random.random() < 0.1:
            consumer.take()
            released = number
        written.append([number, random.randbytes(random.choice([0, 20, 20, 900, 6000]))])
        log.append(encode(written[-1]))
    return log, written[released:], written


def salvage(file):
    """The values that recovery vouches for, and whether it finds all well. None if it refuses."""
    before = Path(file).read_bytes()
    try:
        log = recovery.open_checked(file)
    except LogDamaged:
        return None, False
    end = recovery.sound_until(log, start := log.words[RELEASED])
    records = None if end is None else Reader(log).read_between(start, end)
    assert Path(file).read_bytes() == before
    return records and [body for _, _, body in records], end == log.words[TAIL]


def overwrite(file, offset, data):
    with open(file, "r+b") as opened:
        opened.seek(offset)
        opened.write(data)


def test_one_flipped_bit_in_any_byte_of_a_record_is_found(tmp_path):
    log, values = new_log(tmp_path / "log"), ["first", ["second", 2], "third"]
    ends = [log.append(encode(value)) for value in values]
    # The sequence number only places a record among tasks, and is outside the checksum.
    for place in set(range(ends[1] - ends[0])) - set(_SEQUENCE_BYTES):
        offset = HEADER_BYTES + ends[0] + place
        for bit in range(8):
            log.mapping[offset] ^= 1 << bit
            assert salvage(log.file) == (["first"], False)
            log.mapping[offset] ^= 1 << bit
    assert salvage(log.file) == (values, True)


def test_a_stale_record_in_reused_space_is_not_taken_for_a_new_one(tmp_path):
    log = new_log(tmp_path / "log")
    ends = [log.append(encode(value)) for value in ("old", "new")]
    overwrite(log.file, HEADER_BYTES + ends[0], log.mapping[HEADER_BYTES : HEADER_BYTES + ends[0]])
    assert salvage(log.file) == (["old"], False)


def test_torn_records_are_cut_off_and_the_log_goes_on(tmp_path):
    torn = 0
    for seed in range(400):
        random = Random(seed)
        log, values, _ = fill(tmp_path / "log", random)
        span = random.choice(layout.spans(log.words, log.words[RELEASED], log.words[TAIL]))
        length = random.choice([1, FRAME_BYTES, 512])
        junk = random.choice([bytes(length), random.randbytes(length)])
        overwrite(log.file, span.offset + random.randrange(span.size or 1), junk)

        found, is_well = salvage(log.file)
        assert found == values[: len(found)], f"seed {seed}"
        assert is_well == (found == values), f"seed {seed}"
        torn += not is_well

        start = log.words[RELEASED]
        log = recovery.open_checked(log.file)
        recovery.rewind(log, start, recovery.sound_until(log, start))
        log.reopen()
        for value in (later := ["small", bytes(20_000)]):
            log.append(encode(value))
        assert salvage(log.file) == (found + later, True), f"seed {seed}"
    assert torn > 300


def test_a_file_cut_short_is_never_read_past_its_end(tmp_path):
    for seed in range(300):
        random = Random(seed)
        log, values, _ = fill(tmp_path / "log", random)
        os.truncate(log.file, random.randrange(os.path.getsize(log.file)))
        found, is_well = salvage(log.file)
        assert (found or []) == values[: len(found or [])], f"seed {seed}"
        assert not is_well or found == values, f"seed {seed}"
        if found is not None:
            log = recovery.open_checked(log.file)
            start = log.words[RELEASED]
            recovery.rewind(log, start, recovery.sound_until(log, start))
            log.reopen()
            log.append(encode(bytes(3000)))
            assert salvage(log.file) == ([*found, bytes(3000)], True), f"seed {seed}"


def test_a_record_behind_a_tear_does_not_come_back_after_a_second_power_loss(tmp_path):
    log = new_log(tmp_path / "log")
    ends = [log.append(encode(bytes([number]) * 5000)) for number in range(4)]
    second, third = (layout.spans(log.words, end - 100, end)[0].offset for end in ends[1:3])
    overwrite(log.file, second, b"torn")
    recovery.rewind(log, 0, recovery.sound_until(log, 0))
    recovery.erase_free_space(log)

    assert salvage(log.file) == ([bytes(5000)], True)
    assert not any(Path(log.file).read_bytes()[third:])


def test_a_damaged_header_yields_only_records_that_were_written(tmp_path):
    refused = 0
    for seed in range(600):
        random = Random(seed)
        log, _, written = fill(tmp_path / "log", random)
        used = [index for index, word in enumerate(log.words[: HEADER_BYTES // 8]) if word]
        for index in random.sample(used, random.randint(1, 3)):
            word = log.words[index]
            choices = 0, 2**64 - 1, word ^ 1 << random.randrange(64), log.words[random.choice(used)]
            log.words[index] = random.choice(choices)
        found, is_well = salvage(log.file)
        found = found or []
        assert found == [value for value in written if value in found], f"seed {seed}"
        refused += not is_well
    assert refused > 120


@pytest.mark.parametrize(
    ("contents", "complaint"),
    [(None, "missing"), (b"", "cut short"), (b"text\n" * 2000, "not a log")],
    ids=["missing", "empty", "text"],
)
def test_something_else_altogether_is_refused_by_name(tmp_path, contents, complaint):
    file = tmp_path / "log"
    if contents is not None:
        file.write_bytes(contents)
    with pytest.raises(LogDamaged, match=complaint):
        recovery.open_checked(str(file))
