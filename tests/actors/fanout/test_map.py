import asyncio
import os
import random
import signal
import sys
import threading
from decimal import Decimal
from itertools import count, islice
from pathlib import Path

import psutil
import pytest

import actors
from tests.actors.fanout.work import (
    WARM_UP,
    Picky,
    await_file,
    fail,
    hold,
    identity,
    note,
    noted,
    pid,
)


def assert_nothing_is_left(root):
    assert [agent.path for agent in root.list_agents(include_unloaded=True)] == ["/root"]
    assert root.drain() == []


def test_results_come_in_order_and_nothing_is_left(root):
    assert list(root.map(lambda n: n * n, range(5000))) == [n * n for n in range(5000)]
    assert_nothing_is_left(root)


def test_empty_and_unusual_values_travel_both_ways(root):
    items = [None, "", " ", b"", [], {}, (), 0, False, {1}, Decimal("1.5"), Path("a"), 2**99]
    results = list(root.map(identity, items))
    assert [(type(r), r) for r in results] == [(type(item), item) for item in items]


def test_no_items_spawn_no_agent(root):
    assert list(root.map(identity, [])) == []
    assert root.capacity().peak_known == 0


def test_workers_are_reused(root):
    assert len(set(root.map(pid, range(300), workers=3))) == 3


def test_an_item_is_sent_as_it_was_when_it_was_taken(root):
    def refill(row):
        for row[0] in range(WARM_UP):
            yield row

    assert list(root.map(identity, refill([0]))) == [[n] for n in range(WARM_UP)]


def test_own_mail_is_left_alone(root):
    root.spawn_agent("child", lambda agent, task: "mine", "go").result()
    assert sum(root.map(identity, range(WARM_UP))) == sum(range(WARM_UP))
    assert [mail.content for mail in root.drain()] == ["mine"]


@pytest.mark.parametrize("ordered", [True, False])
def test_endless_items_are_taken_only_a_little_ahead(root, ordered):
    source, lead = count(), 0
    results = root.map(identity, source, workers=2, ordered=ordered)
    for seen, _ in enumerate(islice(results, 20_000)):
        if seen % 1000 == 0:
            lead = max(lead, next(source) - seen)
    results.close()
    assert lead < 1200
    assert_nothing_is_left(root)


def test_breaking_off_stops_running_items(root, tmp_path):
    def work(n):
        if n:
            hold(tmp_path / "begun", tmp_path / "never")
        await_file(tmp_path / "begun")
        return os.getpid()

    for worker in root.map(work, range(2), workers=2):
        assert psutil.pid_exists(worker)
        break
    assert not psutil.pid_exists(worker)
    assert_nothing_is_left(root)


def test_an_exception_keeps_its_type_its_place_and_its_traceback(root):
    results = root.map(lambda n: 1 // (n - 3), range(9))
    assert list(islice(results, 3)) == [-1, -1, -1]
    with pytest.raises(ZeroDivisionError) as raised:
        next(results)
    assert "1 // (n - 3)" in raised.value.__cause__.traceback
    assert_nothing_is_left(root)


def test_each_kind_of_bad_item_fails_alone(root):
    items = [
        lambda: fail(KeyError, "k"),
        lambda: fail(Picky, "this", "that"),
        lambda: sys.exit(2),
        lambda: threading.Lock(),
        threading.Lock(),
        lambda: os._exit(3),
        lambda: "fine",
    ]
    results = list(root.map(lambda item: item(), items, return_exceptions=True))
    assert [type(result).__name__ for result in results] == [
        *("KeyError", "Picky", "TurnFailed", "PicklingError", "InvalidContent"),
        *("TurnFailed", "str"),
    ]
    assert results[1].__cause__.cause == "Picky: this and that"
    assert "exited with code 3" in results[5].cause


def test_results_before_a_failing_iterator_are_yielded(root):
    def items():
        yield from range(5)
        raise OSError("the source broke")

    results = root.map(identity, items())
    assert list(islice(results, 5)) == list(range(5))
    with pytest.raises(OSError, match="the source broke"):
        next(results)


@pytest.mark.parametrize(
    ("seed", "limits", "machines"),
    [
        (1, {}, "one_machine"),
        (2, {"max_active": 1, "max_resident": 1}, "one_machine"),
        (3, {}, "three_machines"),
    ],
)
def test_a_crash_fails_one_item_and_repeats_none(start, tmp_path, seed, limits):
    total, log = 3000, tmp_path / "log"
    doomed = {*random.Random(seed).sample(range(total), 12), 2000, 2001, total - 1}

    def work(n):
        note(log, n)
        if n in doomed:
            os.kill(os.getpid(), signal.SIGKILL)
        return n

    root = start(**limits)
    results = list(root.map(work, range(total), workers=3, return_exceptions=True))
    assert {n for n, result in enumerate(results) if result != n} == doomed
    assert all("SIGKILL" in results[n].cause for n in doomed)
    assert sorted(map(int, noted(log))) == list(range(total))
    assert_nothing_is_left(root)


def test_a_slow_item_holds_back_no_other_of_its_batch(root, tmp_path):
    total, slow, log = 2 * WARM_UP, (WARM_UP + 50, WARM_UP + 51), tmp_path / "log"

    def work(n):
        note(log, n)
        if n in slow:
            hold(tmp_path / f"begun{n}", tmp_path / "release")
        return n

    results = root.map(work, range(total), workers=3, ordered=False, indexed=True)
    quick = dict(islice(results, total - 2))
    assert quick == {n: n for n in range(total) if n not in slow}
    (tmp_path / "release").touch()
    assert sorted(results) == [(n, n) for n in slow]
    assert sorted(map(int, noted(log))) == list(range(total))


def test_an_item_begins_though_the_iterator_then_blocks(root, tmp_path):
    def items():
        for n in range(20):
            yield n
            await_file(tmp_path / str(n))
            threading.Event().wait(0.005)

    results = root.map(lambda n: (tmp_path / str(n)).touch(), items(), workers=8)
    assert list(results) == [None] * 20


@pytest.mark.parametrize("limits", [{"max_active": 1}, {"on_full": "reject", "max_active": 4}])
def test_maps_nest_inside_a_handler(start, limits):
    def inner(n):
        return sum(actors.current_agent().map(identity, range(n), workers=2))

    def outer(agent, sizes):
        return list(agent.map(inner, sizes, workers=2)), len(agent.drain())

    root = start(**limits)
    assert root.spawn_agent("outer", outer, [3, 300, 0]).result() == ([3, 44850, 0], 0)
    assert root.capacity().known == 1
    assert root.capacity().peak_active <= limits["max_active"]


def test_an_interrupted_turn_leaves_no_workers(root, tmp_path):
    def outer(agent, _):
        return list(agent.map(lambda _: hold(tmp_path / "begun", tmp_path / "never"), range(9)))

    task = root.spawn_agent("outer", outer, "go")
    await_file(tmp_path / "begun")
    root.interrupt_agent("outer")
    assert isinstance(task.exception(), actors.TurnInterrupted)
    assert root.capacity().known == 1


def test_workers_of_a_killed_turn_are_replaced_by_its_retry(root):
    def outer(agent, _):
        results = agent.map(lambda n: n + agent_attempt, range(4), workers=2)
        agent_attempt = agent.attempt
        first = next(results)
        return [first, *results] if agent.attempt else os._exit(1)

    assert root.spawn_agent("outer", outer, "go", retries=1).result() == [1, 2, 3, 4]
    assert root.capacity().known == 1


@pytest.mark.parametrize("limits", [{"max_agents": 1}, {"max_agents": 3}, {"mailbox_bytes": 8000}])
def test_it_makes_do_with_tight_limits(start, limits):
    root = start(**limits)
    assert list(root.map(identity, range(1500), workers=4)) == list(range(1500))
    assert_nothing_is_left(root)


def test_large_items_and_results_mix_with_small_ones(root):
    sizes = [1] * WARM_UP + [3 << 20, 1, 100 << 10] * 8
    results = root.map(lambda item: item * 2, (bytes(size) for size in sizes))
    assert [len(result) for result in results] == [2 * size for size in sizes]


def test_deadline_and_retries_apply_to_each_item(root, tmp_path):
    def work(name):
        note(tmp_path / name, "attempt")
        if name == "stuck":
            threading.Event().wait()
        if name == "broken" or (name == "flaky" and len(noted(tmp_path / name)) == 1):
            raise ValueError(name)
        return name

    names = ["good", "flaky", "broken", "stuck"]
    options = {"deadline": 1, "retries": 1, "return_exceptions": True}
    good, flaky, broken, stuck = root.map(work, names, workers=4, **options)
    assert (good, flaky, type(broken)) == ("good", "flaky", ValueError)
    assert "timed out" in stuck.cause
    assert [len(noted(tmp_path / name)) for name in names] == [1, 2, 2, 2]


def test_several_threads_map_at_once(root):
    sums = {}

    def total(n):
        sums[n] = sum(root.map(identity, range(n)))

    threads = [threading.Thread(target=total, args=(n,)) for n in (1000, 2000, 3000)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert sums == {n: sum(range(n)) for n in (1000, 2000, 3000)}
    assert_nothing_is_left(root)


def test_an_async_agent_maps_plain_and_async_functions(root):
    async def double(n):
        await asyncio.sleep(0)
        return 2 // n

    async def both(agent, _):
        plain = [result async for result in agent.map(identity, range(WARM_UP))]
        awaited = [repr(r) async for r in agent.map(double, [1, 0], return_exceptions=True)]
        return plain, awaited

    plain, awaited = root.spawn_agent("outer", both, "go").result()
    assert plain == list(range(WARM_UP))
    assert [text.partition("(")[0] for text in awaited] == ["2", "ZeroDivisionError"]
    assert asyncio.run(both(root.awaitable, None)) == (plain, awaited)
    assert root.capacity().known == 1


@pytest.mark.parametrize(
    ("arguments", "options", "cause"),
    [
        ((identity, [1]), {"workers": 0}, "workers must be"),
        ((identity, [1]), {"chunksize": 9}, "chunksize is no option"),
        ((identity, [1]), {"deadline": -1}, "deadline must be"),
        ((identity, 5), {}, "items must be"),
        (([1], identity), {}, "must be callable"),
    ],
)
def test_a_bad_call_is_refused_at_once(root, arguments, options, cause):
    with pytest.raises(actors.InvalidRequest, match=cause):
        root.map(*arguments, **options)


def test_a_function_that_cannot_be_shipped_is_refused(root):
    lock = threading.Lock()
    with pytest.raises(actors.InvalidHandler, match="cannot be shipped"):
        list(root.map(lambda _: lock.locked(), [1]))
    assert_nothing_is_left(root)


def test_the_journal_may_die_with_a_worker(root, tmp_path):
    total, log = 2 * WARM_UP, tmp_path / "log"

    def work(n):
        note(log, n)
        if n == WARM_UP:
            for other in actors.current_agent().list_agents():
                if other.path.endswith("journal") and other.pid:
                    os.kill(other.pid, signal.SIGKILL)
            os._exit(1)
        return n

    results = root.map(work, range(total), return_exceptions=True)
    assert [n for n, result in enumerate(results) if result != n] == [WARM_UP]
    assert sorted(map(int, noted(log))) == list(range(total))
