"""A run stores what its agents can still use, and no more."""

import os
from contextlib import closing, suppress
from functools import partial
from pathlib import Path
from random import Random
from sqlite3 import connect
from types import SimpleNamespace

import psutil
import pytest

import actors
from actors.agent.history import History
from actors.supervisor import ledger, log_retention
from actors.supervisor.event_log import EventLog
from actors.supervisor.histories import Histories
from actors.supervisor.store import Store
from actors.supervisor.world import World
from actors.values.files import RunFiles
from tests.actors.runtime.steps import echo, obey


def count_rows(run):
    """By kind, without the root's."""
    with closing(connect(run / "tree.sqlite")) as database:
        query = "SELECT kind, count(*) FROM rows WHERE key != 0 GROUP BY kind"
        return dict(database.execute(query))


def get_size(run):
    size = 0
    for file in run.rglob("*"):
        with suppress(FileNotFoundError):
            size += file.stat().st_size
    return size


def make_parent(size):
    table = os.urandom(size)

    def parent(agent, depth):
        print("output")
        agent.state["table"] = table
        agent.history.append(table)
        agent.charge({"tokens": 1})
        agent.drain()
        if depth:
            agent.spawn_agent("child", echo, table, fork_turns=1).result()

    return parent


@pytest.mark.parametrize("ending", ["close", "close after shutdown", "reuse", "resume"])
def test_an_agent_that_no_run_restores_leaves_no_row_and_no_mailbox(tmp_path, ending):
    with actors.start(tmp_path) as root:
        root.spawn_agent("a", make_parent(100), 1).result()
        root.send_message("a", "mail")
        root.followup_task("a", 0).result()
        if ending != "close":
            root.shutdown_agent_tree("a" if ending == "reuse" else "a/child")
        if ending == "reuse":
            root.spawn_agent("a", echo, 1).result()
        if ending != "resume":
            root.close_agent("a")
    if ending == "resume":
        with actors.start(tmp_path) as root:
            root.close_agent("a")

    assert count_rows(tmp_path) == {"gone": 2}
    assert len(list(tmp_path.glob("mail/*"))) == 1


def test_only_the_most_recently_closed_paths_and_their_output_are_kept(tmp_path, monkeypatch):
    monkeypatch.setattr(ledger, "GONE_PATH_COUNT_MAX", 2)
    monkeypatch.setattr(log_retention, "CLOSED_LOG_COUNT_MAX", 2)
    Store.create(str(tmp_path), durable=False)
    store, files = Store(str(tmp_path), may_be_torn=False), RunFiles(str(tmp_path), "", False)
    rows, logs = ledger.Ledger(store), log_retention.ClosedLogs(files)
    (tmp_path / "logs").mkdir()
    for path in "abcad":
        for suffix in "", ".older":
            (tmp_path / (files.log(path) + suffix)).write_text("output")
        rows.retire(SimpleNamespace(path=path), for_good=False)
        logs.add(path)

    assert sorted(store.list_keys("gone")) == ["a", "d"]
    assert {str(file) for file in tmp_path.glob("logs/*")} == {
        files.log(path) + suffix for path in "ad" for suffix in ("", ".older")
    }
    store.disconnect()


class DictStore(dict):
    def get(self, kind, key):
        return self[kind, key]

    def put(self, kind, key, value, **_):
        self[kind, key] = value

    def delete(self, kind, key):
        del self[kind, key]


@pytest.mark.parametrize("seed", range(50))
def test_histories_keep_exactly_the_chunks_that_are_in_use(seed):
    random, store = Random(seed), DictStore()
    histories = Histories(store)
    processes, saved, spawns = {0: History([])}, {0: []}, []
    for step in range(1, 300):
        agent_id = random.choice(list(processes))
        history, action = processes[agent_id], random.randrange(8)
        if action < 3:
            history.mark_boundary()
            history.items.extend([step] * random.choice([1, 200]))
        elif action == 3:
            history.items[random.choice([0, random.randrange(len(history.items) + 1)]) :] = [step]
        elif action == 4:
            if update := history.update():
                histories.save(agent_id, *update[:2])
            saved[agent_id] = list(history.items)
        elif action == 5:
            shared, update = history.fork(random.choice([1, 2, float("inf")]))
            if update:
                head_id, chunk, _ = update
                histories.share(agent_id, *(shared or [chunk[0] if chunk else head_id, None]))
                spawns.append((step, update, history.items[chunk[1] if chunk else 0 :]))
        elif action == 6:
            if spawns:
                agent_id, update, saved_items = spawns.pop(0)
                histories.claim_fork(agent_id, *update[:2])
                saved[agent_id] = saved_items
            processes[agent_id] = History(histories.get_chain(agent_id))
        elif agent_id:
            histories.release_agent(agent_id)
            del processes[agent_id], saved[agent_id]
        assert {key: History(histories.get_chain(key)).items for key in saved} == saved

    for agent_id, update, _ in spawns:
        histories.claim_fork(agent_id, *update[:2])
    for agent_id in range(300):
        histories.release_agent(agent_id)
    assert [key for key in store if key[0] == "chunk"] == []


def test_a_history_that_is_forked_and_rewritten_keeps_one_version(tmp_path):
    with actors.start(tmp_path) as root:
        for number in range(10):
            root.history[:] = [number]
            assert root.spawn_agent("a", obey, "history").result() == [number]
            root.close_agent("a")

    assert count_rows(tmp_path)["chunk"] == 1


@pytest.mark.parametrize("is_durable", [False, True], ids=["temporary", "durable"])
def test_disk_and_memory_stay_level_over_ten_times_the_agents(start, tmp_path, is_durable):
    root = start(tmp_path if is_durable else None)
    run, supervisor = Path(root.run_dir), psutil.Process(root.supervisor_pid)
    disk_bytes, memory_bytes = [], []
    for number in range(150):
        root.history[:] = [os.urandom(100_000)]
        root.spawn_agent(f"a{number}", make_parent(200_000), 1).result()
        (root.close_agent if is_durable else root.shutdown_agent_tree)(f"a{number}")
        disk_bytes.append(get_size(run))
        memory_bytes.append(supervisor.memory_info().rss)

    # The agents stored about 150 MB.
    assert max(disk_bytes) < max(disk_bytes[:15]) + (30 << 20)
    assert max(memory_bytes) < max(memory_bytes[:15]) + (30 << 20)


def test_subscriptions_of_closed_connections_are_dropped(tmp_path):
    open_peer, closed_peer = SimpleNamespace(is_open=True), SimpleNamespace(is_open=False)
    events, woken = EventLog(str(tmp_path), None, 1), []
    for peer in open_peer, closed_peer:
        events.after(0, partial(woken.append, peer), peer)
    watchers = {7: [(open_peer, 1), (closed_peer, 2)]}

    World.handle_disconnect(SimpleNamespace(events=events, watchers=watchers, _disconnect_count=0))
    events.flush()

    assert (watchers, woken) == ({7: [(open_peer, 1)]}, [open_peer])
