import asyncio
import concurrent.futures
import os
import signal
import subprocess
import sys
import textwrap
import threading
from concurrent.futures import BrokenExecutor, CancelledError

import psutil
import pytest

import actors
from tests.actors.fanout.work import (
    PATIENCE_SECONDS,
    WARM_UP,
    await_file,
    fail,
    hold,
    identity,
    note,
    noted,
    pid,
)


@pytest.fixture(scope="module")
def pool():
    with actors.Executor(2) as executor:
        yield executor


def script(text):
    return [sys.executable, "-c", textwrap.dedent(text)]


def output_of(text):
    done = subprocess.run(script(text), capture_output=True, text=True, check=False)
    assert (done.returncode, done.stderr) == (0, "")
    return done.stdout.split()


def test_it_works_with_the_standard_library(pool):
    futures = [pool.submit(int, str(n), base=16) for n in range(50)]
    assert isinstance(pool, concurrent.futures.Executor)
    assert all(isinstance(future, concurrent.futures.Future) for future in futures)
    assert set(concurrent.futures.as_completed(futures)) == set(futures)
    assert [future.result() for future in futures] == [int(str(n), 16) for n in range(50)]
    assert list(pool.map(pow, range(3000), [2] * 3000, chunksize=7)) == [n**2 for n in range(3000)]

    async def through_asyncio():
        return await asyncio.get_running_loop().run_in_executor(pool, identity, None)

    assert asyncio.run(through_asyncio()) is None


def test_an_exception_keeps_its_type_and_shows_where_it_was_raised(pool):
    error = pool.submit(fail, FileNotFoundError, 2, "gone").exception()
    assert (type(error), error.errno) == (FileNotFoundError, 2)
    assert "raise kind(*arguments)" in str(error.__cause__)


def test_what_cannot_be_pickled_fails_its_own_future(pool):
    futures = [pool.submit(identity, threading.Lock()), pool.submit(threading.Lock)]
    assert all("cannot pickle" in str(future.exception()) for future in futures)
    assert pool.submit(identity, 1).result() == 1


def test_a_crash_fails_one_task_and_repeats_none(pool, tmp_path):
    def work(log, n):
        note(log, n)
        return os.kill(os.getpid(), signal.SIGKILL) if n % 400 == 399 else n

    futures = [pool.submit(work, str(tmp_path / "log"), n) for n in range(1300)]
    errors = {n: future.exception() for n, future in enumerate(futures) if future.exception()}
    assert list(errors) == [399, 799, 1199]
    assert all(isinstance(error, actors.TurnFailed) for error in errors.values())
    assert sorted(map(int, noted(tmp_path / "log"))) == list(range(1300))


def test_a_queued_task_is_cancelled_and_a_running_one_stopped(tmp_path):
    with actors.Executor(1) as pool:
        worker = pool.submit(pid).result()
        running = pool.submit(hold, tmp_path / "begun", tmp_path / "never")
        await_file(tmp_path / "begun")
        queued = pool.submit(note, tmp_path / "log", "ran")
        assert (running.running(), running.cancel()) == (True, False)
        assert (queued.running(), queued.cancel(), queued.cancel()) == (False, True, True)
        assert concurrent.futures.wait([queued], timeout=0).done == {queued}
        with pytest.raises(TimeoutError):
            running.result(timeout=0.01)
        assert pool.stop(running)
        assert isinstance(running.exception(), actors.TurnInterrupted)
        assert not pool.stop(running)
        assert pool.submit(pid).result() == worker
    assert not (tmp_path / "log").exists()


def test_stopping_a_task_spares_the_rest_of_its_batch(tmp_path):
    with actors.Executor(1) as pool:
        before = [pool.submit(identity, n) for n in range(WARM_UP)]
        stuck = pool.submit(hold, tmp_path / "begun", tmp_path / "never")
        after = [pool.submit(identity, n) for n in range(50)]
        assert [future.result() for future in before] == list(range(WARM_UP))
        await_file(tmp_path / "begun")
        pool.stop(after[0])
        pool.stop(stuck)
        assert [future.result() for future in after[1:]] == list(range(1, 50))
        assert isinstance(stuck.exception(), actors.TurnInterrupted)
        assert after[0].cancelled()


def test_a_task_that_ignores_the_stop_is_killed(pool, tmp_path):
    def deaf():
        while True:
            try:
                hold(tmp_path / "begun", tmp_path / "never")
            except BaseException:
                continue

    future = pool.submit(deaf)
    await_file(tmp_path / "begun")
    pool.stop(future)
    assert "killed" in future.exception().cause


def test_shutdown_finishes_what_is_queued_and_ends_the_workers():
    pool = actors.Executor(2)
    futures = [pool.submit(pid) for _ in range(20)]
    pool.shutdown()
    assert not any(psutil.pid_exists(future.result(timeout=0)) for future in futures)
    with pytest.raises(RuntimeError, match="after shutdown"):
        pool.submit(pid)


def test_shutdown_can_cancel_what_has_not_begun(tmp_path):
    pool = actors.Executor(1)
    running = pool.submit(hold, tmp_path / "begun", tmp_path / "release")
    queued = pool.submit(pid)
    await_file(tmp_path / "begun")
    pool.shutdown(wait=False, cancel_futures=True)
    (tmp_path / "release").touch()
    pool.shutdown()
    assert running.result() == "released"
    with pytest.raises(CancelledError):
        queued.result()


def test_a_forgotten_executor_finishes_its_work_and_ends():
    worker = psutil.Process(actors.Executor(1).submit(os.getppid).result())
    assert not psutil.wait_procs([worker], PATIENCE_SECONDS)[1]


def test_workers_are_replaced_after_so_many_tasks_and_each_is_initialized(tmp_path):
    options = {"initializer": note, "initargs": (tmp_path / "log", "set_up")}
    with actors.Executor(1, max_tasks_per_child=2, **options) as pool:
        assert len(set(pool.map(pid, range(6)))) == 3
    assert noted(tmp_path / "log") == ["set_up"] * 3


def test_a_failed_initializer_fails_the_tasks():
    with (
        actors.Executor(1, initializer=fail, initargs=(KeyError, "db")) as pool,
        pytest.raises(BrokenExecutor, match="KeyError"),
    ):
        pool.submit(pid).result()


def test_a_dead_supervisor_fails_the_futures(tmp_path):
    with actors.Executor(1) as pool:
        supervisor = psutil.Process(pool.submit(os.getppid).result()).parent()
        assert supervisor.ppid() == os.getpid()
        futures = [pool.submit(hold, tmp_path / "begun", tmp_path / "never") for _ in range(2)]
        await_file(tmp_path / "begun")
        supervisor.kill()
        assert all(isinstance(future.exception(), BrokenExecutor) for future in futures)
        with pytest.raises(BrokenExecutor, match="supervisor has died"):
            pool.submit(pid)


def test_its_tree_is_not_taken_for_the_programs_own(root):
    with actors.Executor(1) as pool:
        pool.submit(pid).result()
        assert actors.current_root() is root


def test_it_works_inside_a_handler(root):
    def handler(agent, size):
        with actors.Executor(2) as pool:
            return sum(pool.map(identity, range(size)))

    assert root.spawn_agent("owner", handler, 10).result() == 45


@pytest.mark.parametrize("options", [{"max_workers": 0}, {"retries": -1}, {"colour": "red"}])
def test_bad_options_are_refused(options):
    with pytest.raises(ValueError, match=next(iter(options))):
        actors.Executor(**options)


def test_a_script_shares_globals_and_classes_as_with_forked_workers():
    assert output_of("""
        import actors, dataclasses, os, signal

        MODEL, CACHE, UNIT = None, {}, "host"

        @dataclasses.dataclass
        class Point:
            x: int
            def unit(self): return UNIT

        class Oops(Exception): pass

        def set_up(name):
            global MODEL
            MODEL, CACHE["key"] = name, "cached"

        def factorial(n): return n * factorial(n - 1) if n else 1
        def use(point): return MODEL, CACHE["key"], Point(factorial(point.x))
        def refuse(): raise Oops

        with actors.Executor(1, initializer=set_up, initargs=("loaded",)) as pool:
            model, cached, point = pool.submit(use, Point(4)).result()
            UNIT = "changed"
            print(model, cached, point == Point(24), point.unit())
            print(type(pool.submit(refuse).exception()) is Oops)
            futures = []
            for row in [1], [2], [1]:
                futures.append(pool.submit(lambda: (row[0], MODEL)[0]))
            print(*(future.result() for future in futures))
            pool.submit(os._exit, 1).exception()
            print(pool.submit(use, Point(1)).result()[0])
    """) == ["loaded", "cached", "True", "changed", "True", "1", "2", "1", "loaded"]


def test_a_program_that_ends_without_shutdown_finishes_its_tasks():
    assert output_of("""
        import actors
        pool = actors.Executor(1)
        for n in range(3):
            pool.submit(abs, -n).add_done_callback(lambda future: print(future.result()))
    """) == ["0", "1", "2"]


@pytest.mark.parametrize("ending", ["with pool: pass", "with pool: f.result()", "f.result()"])
def test_ctrl_c_stops_running_and_queued_tasks(ending):
    program = f"""
        import actors, os, time
        pool = actors.Executor(1)
        worker = pool.submit(os.getpid).result()
        pool.submit(lambda: (time.sleep(0.2), print(worker), time.sleep(600)))
        f = pool.submit(time.sleep, 600)
        {ending}
    """
    command = [sys.executable, "-u", *script(program)[1:]]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as host:
        worker = int(host.stdout.readline().split()[-1])
        host.send_signal(signal.SIGINT)
        errors = host.communicate()[1]
    assert errors.count(b"Traceback") == 1
    assert errors.endswith(b"KeyboardInterrupt\n")
    assert not psutil.pid_exists(worker)
