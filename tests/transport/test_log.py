"""A log keeps what it accepts, whole and in order, within its bound."""

import errno
import os
import select
import signal
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from random import Random

import pytest

from tests.transport.logs import PATIENT_SECONDS, Consumer, forked, new_log
from transport import recovery
from transport.codec import encode, encode_pair
from transport.doorbell import Doorbell
from transport.errors import LogBusy, LogClosed, LogFull
from transport.layout import CLOSED, FIRST_FILE_BYTES, FRAME_BYTES, RELEASED, RETAINED, TAIL
from transport.log import Log
from transport.reader import Reader
from transport.system import system


@pytest.fixture
def log(tmp_path):
    return new_log(tmp_path / "log")


@pytest.mark.parametrize("seed", range(30))
def test_it_behaves_as_a_bounded_queue(tmp_path, seed):
    random = Random(seed)
    bound = random.choice([200, 50_000, 2 << 20])
    log = new_log(tmp_path / "log", bound)
    writers, consumer = [Log(log.file) for _ in range(3)], Consumer(log)
    unread, unread_bytes, unreleased = [], 0, []
    for number in range(400):
        roll = random.random()
        if roll < 0.8:
            value = [number, random.randbytes(random.choice([0, 30, 30, 3000, 70_000]))]
            first, rest = encode_pair(*value)
            size = FRAME_BYTES + len(first) + len(rest)
            if unread and unread_bytes + size > bound:
                with pytest.raises(LogFull):
                    random.choice(writers).append(first, rest=rest)
            else:
                random.choice(writers).append(first, rest=rest)
                unread, unread_bytes = [*unread, value], unread_bytes + size
        elif roll < 0.95:
            release = random.random() < 0.5
            assert consumer.take(release) == unread
            unread, unread_bytes, unreleased = [], 0, [] if release else unreleased + unread
        else:
            log.trim()
            consumer.position = max(consumer.position, log.words[RELEASED])
            after_a_crash = Reader(log).read(log.words[RELEASED])[0]
            assert [body for _, _, body in after_a_crash] == unreleased + unread
        assert log.unread_bytes() == unread_bytes
    assert recovery.sound_until(log, log.words[RELEASED]) == log.words[TAIL]


def test_an_exempt_record_passes_the_bound_and_takes_no_room(tmp_path):
    log = new_log(tmp_path / "log", 100)
    log.append(encode(bytes(1000)), exempt=True)
    log.append(encode(bytes(60)))
    with pytest.raises(LogFull):
        log.append(encode(bytes(60)))
    log.append(encode("result"), exempt=True)
    assert Consumer(log).take() == [bytes(1000), bytes(60), "result"]


def test_sequence_numbers_grow_across_records_and_numbers_taken_between_them(log):
    taken = []
    for _ in range(3):
        log.append(encode(bytes(2000)))
        taken += log.take_sequence(), log.take_sequence()
    first, second, third = (record[0] for record in Reader(log).read(0)[0])
    numbers = [first, *taken[:2], second, *taken[2:4], third, *taken[4:]]
    assert numbers == sorted(set(numbers))


def test_released_space_is_used_again_and_a_trim_gives_it_back(log):
    consumer = Consumer(log)
    for _ in range(2000):
        log.append(encode(bytes(10_000)))
        consumer.take()
    assert os.path.getsize(log.file) < 1 << 20
    log.trim()
    assert os.path.getsize(log.file) == FIRST_FILE_BYTES


def test_retained_records_are_neither_overwritten_nor_trimmed(log):
    consumer, values = Consumer(log), [[number, bytes(10_000)] for number in range(200)]
    log.words[RETAINED] = 0
    for value in values:
        log.append(encode(value))
        consumer.take()
    log.trim()

    assert [body for _, _, body in Reader(log).read(0)[0]] == values
    assert log.needs_sync()
    log.confirm_release(consumer.position, may_trim=False)
    log.trim()
    assert os.path.getsize(log.file) == FIRST_FILE_BYTES


def test_a_closed_log_refuses(log):
    log.words[CLOSED] = 1
    with pytest.raises(LogClosed):
        log.append(encode("late"))
    assert Consumer(log).take() == []


def test_a_writer_never_grows_the_file_that_took_its_logs_name(log):
    successor = new_log(log.file)
    with pytest.raises(LogClosed):
        log.append(encode(bytes(10_000)))
    assert os.path.getsize(successor.file) == FIRST_FILE_BYTES


def test_a_full_disk_refuses_one_record_and_loses_none(log, monkeypatch):
    def fill_up(descriptor, offset, _size):
        os.pwrite(descriptor, bytes(100), offset)
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    log.append(encode("before"))
    with monkeypatch.context() as full:
        full.setattr(system, "reserve", fill_up)
        with pytest.raises(OSError, match="No space"):
            log.append(encode(bytes(10_000)))
        log.append(encode("small"))
    log.append(encode(bytes(10_000)))
    assert Consumer(log).take() == ["before", "small", bytes(10_000)]


def test_relayed_records_come_out_as_they_went_in(log, tmp_path):
    values = ["small", bytes(100_000), {"k": 1}]
    ends = [log.append(encode(value)) for value in values]
    reader, full = Reader(log), new_log(tmp_path / "other", 1)
    full.append(encode("fills it"))
    full.append_relayed(reader.copy_between(0, ends[-1]))
    (relayed,) = Consumer(full).take()[1]
    records = reader.unpack_relayed(relayed)
    assert [body for _, _, body in records] == values
    assert reader.find(0, ends[-1], records[1][0]) == ends[1]


def numbered(writer, number):
    return [writer, number, bytes([number % 256]) * (80_000 if number % 500 == 0 else number % 90)]


def write_numbered(log, writer, count):
    for number in range(count):
        while True:
            try:
                log.append(encode(numbered(writer, number)))
                break
            except (LogFull, LogBusy):
                os.sched_yield()


def read_numbered(log, bell, writers, count):
    """Sleeps whenever there is nothing to read, so that one lost ring fails the test."""
    consumer, due = Consumer(log), [0] * writers
    while sum(due) < writers * count:
        is_heard = consumer.reader.park()
        if log.words[TAIL] == consumer.position:
            rung = select.select([bell.descriptor], [], [], PATIENT_SECONDS if is_heard else 0.001)
            assert rung[0] or not is_heard, "a ring was lost"
            bell.silence()
        for value in consumer.take():
            assert value == numbered(value[0], due[value[0]])
            due[value[0]] += 1
    return due


@pytest.fixture
def bell(tmp_path):
    return Doorbell.install(str(tmp_path / "bell"))


def test_many_processes_write_whole_records_in_order_and_no_ring_is_lost(tmp_path, bell):
    log = new_log(tmp_path / "log", 1 << 20)

    def write(writer):
        write_numbered(Log(log.file, bell.ring), writer, 5000)

    with ExitStack() as writers:
        for writer in range(8):
            writers.enter_context(forked(write, writer))
        assert read_numbered(log, bell, 8, 5000) == [5000] * 8


def test_threads_share_one_writer(log, bell):
    shared = Log(log.file, bell.ring)
    with ThreadPoolExecutor(4) as threads:
        for writer in range(4):
            threads.submit(write_numbered, shared, writer, 3000)
        assert read_numbered(log, bell, 4, 3000) == [3000] * 4


def test_the_tail_never_goes_backwards_while_another_process_moves_it(log):
    with forked(lambda: write_numbered(Log(log.file), 0, 50_000)) as writer:
        words, last = log.words, 0
        while writer.is_alive():
            for _ in range(1000):
                assert last <= (last := words[TAIL])
        assert writer.exitcode == 0


def stop_holding_the_lock(file):
    log = Log(file)
    assert log.lock.attempt() == 0
    os.kill(os.getpid(), signal.SIGSTOP)
    log.lock.release()
    signal.pause()


@pytest.mark.parametrize("way_out", [signal.SIGCONT, signal.SIGKILL], ids=lambda way: way.name)
def test_a_stopped_holder_is_named_and_blocks_writers_only_until_it_goes_on_or_dies(log, way_out):
    log.append(encode("before"))
    consumer = Consumer(log)
    assert consumer.take() == ["before"]
    with forked(stop_holding_the_lock, log.file) as holder:
        os.waitpid(holder.pid, os.WUNTRACED)
        with pytest.raises(LogBusy):
            log.append(encode("refused"))
        assert not consumer.reader.park()
        assert consumer.take() == []
        assert log.lock.holder() == holder.pid
        os.kill(holder.pid, way_out)
        Log(log.file, patience_seconds=PATIENT_SECONDS).append(encode("after"))
    assert consumer.take() == ["after"]


def test_a_refused_writer_does_not_free_the_lock_of_another(log):
    with forked(stop_holding_the_lock, log.file) as holder:
        os.waitpid(holder.pid, os.WUNTRACED)
        for writer in (log, Log(log.file), log):
            with pytest.raises(LogBusy):
                writer.append(encode("refused"))
