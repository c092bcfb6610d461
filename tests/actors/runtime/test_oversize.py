"""What is too large is refused before it is encoded, and what is only shared is stored."""

import dataclasses
import enum
import resource
import threading
from contextlib import suppress

import numpy
import psutil
import pytest

import actors
from tests.actors.runtime.steps import echo
from tests.actors.runtime.watching import failure

MIB = 1 << 20


@dataclasses.dataclass
class Pair:
    left: object
    right: object


class Name(enum.StrEnum):
    CHILD = "child"
    TOKENS = "tokens"


class Number(enum.IntEnum):
    NINE = 9


class ApiError(Exception):
    def __init__(self, status, *, body):
        super().__init__(f"{status}: {body}")
        self.status = status


class Proxy:
    def __init__(self, wrapped):
        self.wrapped = wrapped

    def __reduce__(self):
        return Proxy, ()


def double_repeatedly(combine):
    value = 1
    for _ in range(60):
        value = combine(value, value)
    return value


OVERSIZED = {
    "shared bytes": lambda: [bytes(10 * MIB)] * 1000,
    "shared key": lambda: [{"k" * MIB: 1}] * 1000,
    "shared text": lambda: Pair(["é" * MIB] * 200, 1),
    "shared floats": lambda: [[0.5] * 10_000] * 10_000,
    "many containers": lambda: [[number] for number in range(11_000)] + [bytes(MIB)] * 300,
    "shared array": lambda: [numpy.zeros(MIB)] * 1000,
    "doubled lists": lambda: double_repeatedly(lambda *pair: list(pair)),
    "doubled dataclasses": lambda: double_repeatedly(Pair),
    "broadcast array": lambda: numpy.broadcast_to(1.0, (1 << 20, 1 << 20)),
    "long bytes": lambda: {"k": bytes(300 * MIB)},
    "long text": lambda: "é" * (130 * MIB),
}


def cap_memory(spare_bytes):
    limit = psutil.Process().memory_info().vms + spare_bytes
    resource.setrlimit(resource.RLIMIT_AS, (limit, resource.getrlimit(resource.RLIMIT_AS)[1]))


def send_in_every_field(agent, name):
    value = OVERSIZED[name]()
    cap_memory(100 * MIB)
    for send in (
        lambda: agent.send_message("/root", value),
        lambda: agent.send_message("/root", value, encrypted_content=b"x"),
        lambda: agent.send_many("/root", ["valid", value]),
        lambda: agent.followup_task(agent.path, value),
        lambda: agent.steer(agent.path, value),
        lambda: agent.spawn_agent("child", echo, value),
    ):
        with pytest.raises(actors.InvalidContent, match="256 MiB"):
            send()
    return value


@pytest.mark.parametrize("name", OVERSIZED)
def test_oversized_content_is_refused_under_a_memory_cap(root, name):
    cause = failure(root.spawn_agent("a", send_in_every_field, name, report=False))

    assert "bad result" in cause
    assert "256 MiB" in cause
    assert root.drain() == []


def test_oversized_encrypted_content_is_refused(root):
    root.spawn_agent("a", echo, 1).result()
    for send in (root.send_message, root.followup_task):
        with pytest.raises(actors.InvalidContent, match=r"encrypted_content.*256 MiB"):
            send("a", 1, encrypted_content=bytes(257 * MIB))


def test_send_many_checks_every_item_without_holding_all_encoded(root):
    def handler(agent, task):
        items = [bytes(MIB)] * 10_000
        cap_memory(200 * MIB)
        agent.send_many("/root", [*items, {"a set"}])

    assert "type set" in failure(root.spawn_agent("a", handler, 1, report=False))
    assert root.drain() == []


def test_send_many_sends_the_batches_that_it_did_not_keep(root, monkeypatch):
    monkeypatch.setattr("actors.agent.sending._KEPT_BATCH_BYTES_MAX", 100)
    root.send_many("/root", range(2000))

    assert [mail.content for mail in root.drain()] == list(range(2000))


@pytest.mark.parametrize("wrap", [list, tuple])
def test_the_deepest_accepted_task_can_be_read(root, wrap):
    def get_depth(agent, task):
        depth = 0
        while task:
            task, depth = task[0], depth + 1
        return depth

    root.spawn_agent("a", get_depth, []).result()
    value, accepted = [], []
    for depth in range(1, 1030):
        if depth in (500, 510, 511, 512) or depth > 1020:
            with suppress(actors.InvalidContent):
                accepted.append((depth, root.followup_task("a", wrap([value]))))
        value = [value]

    assert accepted
    assert [task.result() for _, task in accepted] == [depth for depth, _ in accepted]


def test_long_names_are_refused(root):
    name = "n" * 1025
    for call in (
        lambda: root.semaphore(name, 1),
        lambda: root.throttle(name),
        lambda: root.reserve({name: 1}),
        lambda: root.spawn_agent("a", echo, 1, node=name),
        lambda: root.spawn_agent("a", echo, 1, node={"label": name}),
    ):
        with pytest.raises(actors.InvalidRequest, match="1,025 characters and the limit is 1,024"):
            call()


def test_enums_and_numpy_floats_in_options_mean_their_values(root):
    options = {"deadline": numpy.float64(60), "priority": Number.NINE, "retries": Number.NINE}
    root.spawn_agent(Name.CHILD, echo, 1, budgets={Name.TOKENS: Number.NINE}, **options).result()
    root.set_budgets({Name.TOKENS: Number.NINE})
    root.reserve({"tokens": numpy.float64(9)})
    with root.semaphore(Name.TOKENS, Number.NINE):
        root.throttle(Name.TOKENS, Number.NINE)

    with pytest.raises(actors.BudgetExceeded):
        root.reserve({Name.TOKENS: 1})
    assert root.followup_task(Name.CHILD, Name.TOKENS).result() is Name.TOKENS
    mapped = [region.path for region in psutil.Process(root.supervisor_pid).memory_maps()]
    assert [path for path in mapped if "numpy" in path] == []


@pytest.mark.parametrize("field", ["state", "history"])
@pytest.mark.parametrize("name", ["broadcast array", "long bytes"])
def test_oversized_state_is_refused_under_a_memory_cap(root, field, name):
    def handler(agent, task):
        agent.history.append(None)
        getattr(agent, field)[0] = OVERSIZED[name]()
        cap_memory(100 * MIB)

    assert "256 MiB" in failure(root.spawn_agent("a", handler, 1))


def test_cyclic_and_shared_history_is_stored_and_forked(root):
    cycle = []
    cycle += [cycle, cycle]
    root.history += [cycle, double_repeatedly(lambda *pair: list(pair)), [bytes(MIB)] * 100_000]
    root.checkpoint()
    root.history[0].append("changed in place")

    def inspect_history(agent, task):
        cycle, doubled, shared = agent.history
        return [cycle[0] is cycle, cycle[2], doubled[0] is doubled[1], len(shared)]

    answer = root.spawn_agent("a", inspect_history, 1).result()
    assert answer == [True, "changed in place", True, 100_000]


def test_an_exception_in_state_and_history_loads_again(tmp_path):
    with actors.start(tmp_path / "run") as root:
        root.state["error"] = ApiError(429, body="slow down")
        root.history.append(root.state["error"])
    with actors.start(tmp_path / "run") as root:
        for error in (root.state["error"], root.history[0]):
            assert (type(error), error.args, error.status) == (ApiError, ("429: slow down",), 429)


def test_state_that_would_not_load_whole_is_refused(root):
    error = ApiError(429, body="")
    error.lock = threading.Lock()
    for value, cause in [(Proxy([]), "would not load"), (error, "lock")]:
        root.state = {"fine": Pair(1, 2), "bad": value}
        with pytest.raises(actors.InvalidContent, match=rf"state\['bad'\].*{cause}"):
            root.checkpoint()
    root.state.clear()
