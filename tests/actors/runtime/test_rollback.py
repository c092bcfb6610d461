"""The end of a run loses no drained mail, and a state that does not load locks nothing."""

import asyncio
import signal
from contextlib import suppress

import pytest

import actors
from tests.actors.cluster.nodes import spread
from tests.actors.runtime.steps import echo, obey
from tests.actors.runtime.watching import await_ready, contents, failure


@pytest.mark.parametrize("ending", ["with", "Ctrl-C", "SIGTERM", "stop", "shutdown_agent_tree"])
def test_a_cut_off_turn_rolls_back_state_and_mail_together(host, start, tmp_path, ending):
    started = host("""
        with actors.start("run") as root:
            root.spawn_agent("a", obey, "count").result()
            root.send_many("a", [1, 2])
            root.followup_task("a", "count note read sleep")
            await_ready(root)
            print(flush=True)
            input()
    """)
    started.read_line()
    if ending == "Ctrl-C":
        started.press_ctrl_c()
    elif ending == "SIGTERM":
        started.process.children()[0].terminate()
    elif ending != "with":
        with actors.attach(tmp_path / "run") as attached:
            attached.stop() if ending == "stop" else attached.shutdown_agent_tree("a")
    if ending != "Ctrl-C":
        started.popen.stdin.write("\n")
    started.finish()
    root = start(tmp_path / "run")

    assert root.followup_task("a", "state").result() == {"count": 1}
    assert root.followup_task("a", "history").result() == []
    assert root.followup_task("a", "read").result() == [1, 2]


def test_a_cut_off_turn_on_a_node_gets_its_neighbours_mail_again(start, tmp_path):
    def send(agent, task):
        agent.send_message("/root/a", task)

    with actors.start(tmp_path) as root:
        (node,) = spread(root, "remote").values()
        root.spawn_agent("a", obey, "count").result()
        root.spawn_agent("b", send, "direct").result()
        root.followup_task("a", "read sleep")
        await_ready(root)
    node.wait()
    root = start(tmp_path)
    root.spawn_agent("a", obey, "count", exist_ok=True)

    assert root.followup_task("a", "read").result() == ["direct"]


WITH_BLOCK, NO_WITH_BLOCK = "with actors.start('run') as root", "if root := actors.start('run')"


@pytest.mark.parametrize(
    ("opening", "ending", "is_saved"),
    [
        (WITH_BLOCK, "pass", True),
        (WITH_BLOCK, "sys.exit(0)", True),
        (WITH_BLOCK, "sys.exit(3)", False),
        (WITH_BLOCK, "raise ValueError", False),
        (WITH_BLOCK, "raise KeyboardInterrupt", False),
        (WITH_BLOCK, f"os.kill(os.getpid(), {signal.SIGTERM:d})", False),
        (NO_WITH_BLOCK, "pass", True),
        (NO_WITH_BLOCK, "raise ValueError", False),
    ],
)
def test_the_root_saves_drained_mail_only_together_with_its_state(
    host, start, tmp_path, opening, ending, is_saved
):
    host(f"""
        {opening}:
            root.send_message("/root", 1)
            keep(root)
            root.checkpoint()
            root.send_message("/root", 2)
            keep(root)
            {ending}
    """).finish()
    root = start(tmp_path / "run")

    expected = ([1, 2], []) if is_saved else ([1], [2])
    assert (root.state["kept"], contents(root.drain())) == expected


def test_an_async_root_that_raises_gets_its_drained_mail_again(start, tmp_path):
    async def fail_after_drain():
        async with actors.start_async(tmp_path) as root:
            await root.send_message("/root", 1)
            await root.drain()
            raise KeyError

    with pytest.raises(KeyError):
        asyncio.run(fail_after_drain())

    assert contents(start(tmp_path).drain()) == [1]


def test_a_root_that_raises_with_no_mail_at_stake_saves_its_state(start, tmp_path):
    with suppress(KeyError), actors.start(tmp_path) as root:
        root.state["sent"] = 3
        raise KeyError

    assert start(tmp_path).state == {"sent": 3}


def test_a_root_that_only_drains_is_checkpointed_on_the_way(host, start, tmp_path):
    host("""
        root = actors.start("run")
        for number in range(300):
            root.send_message("/root", [number, bytes(100_000)])
            root.state["count"] = root.state.get("count", 0) + len(root.drain())
        die(root)
    """).finish()
    root = start(tmp_path / "run")

    assert root.state["count"] > 250
    assert [mail.content[0] for mail in root.drain()] == list(range(root.state["count"], 300))


@pytest.fixture
def fragile(write_module, tmp_path):
    """A value that cannot be loaded while the file `broken` exists."""
    source = f"""
        class Fragile:
            def __init__(self):
                self.value = 7

            def __setstate__(self, state):
                if os.path.exists({str(tmp_path / "broken")!r}):
                    raise LookupError("no such version")
                vars(self).update(state)
    """
    return write_module("fragile_values", source).Fragile()


@pytest.mark.parametrize("name", ["state", "history"])
@pytest.mark.parametrize("remedy", ["repair", "assign"])
def test_a_root_whose_checkpoint_does_not_load_still_runs(tmp_path, fragile, name, remedy):
    stored, empty = ({0: fragile}, {}) if name == "state" else ([fragile], [])
    with actors.start(tmp_path / "run") as root:
        root.spawn_agent("a", obey, "count").result()
        setattr(root, name, stored)
    (tmp_path / "broken").touch()

    with actors.start(tmp_path / "run") as root:
        assert root.followup_task("a", "count").result() == 2
        assert root.spawn_agent("b", echo, 1).result() == 1
        with pytest.raises(actors.RunDirectoryError, match=f"{name}.*no such version") as caught:
            getattr(root, name)
        assert isinstance(caught.value.__cause__, LookupError)
        root.checkpoint()
        if remedy == "assign":
            setattr(root, name, empty)
    (tmp_path / "broken").unlink()

    with actors.start(tmp_path / "run") as root:
        found = getattr(root, name)
        assert found == empty if remedy == "assign" else found[0].value == 7


def test_an_agent_whose_state_does_not_load_fails_only_where_it_uses_it(root, tmp_path, fragile):
    def handler(agent, task):
        if task in ("store", "reset"):
            agent.state = {"value": fragile_class()} if task == "store" else {}
            return None
        return obey(agent, task)

    fragile_class = type(fragile)
    root.spawn_agent("a", handler, "store").result()
    (tmp_path / "broken").touch()
    root.followup_task("a", "die").exception()

    assert root.followup_task("a", "note").result() == [0]
    assert "LookupError: no such version" in failure(root.followup_task("a", "count"))
    root.followup_task("a", "reset").result()
    root.followup_task("a", "die").exception()
    assert root.followup_task("a", "state").result() == {}
