"""The rules keep their promises under every seed, and the checkers notice when they do not."""

import inspect
import sys
import textwrap

import pytest

from actors.rules.closing import Closing
from actors.rules.deadlocks import Deadlocks
from actors.rules.gate import Gate
from actors.rules.residency import Residency
from actors.rules.semaphores import Semaphores
from actors.rules.tree import Tree
from actors.rules.turns import Turns
from tests.actors.rules.simulation.scenarios import random_run, run_seeds

RARE_EVENTS = {
    *("retry", "reclaim", "taken over", "died idle", "wake_task", "kill", "unload", "closed"),
    *("max_active", "max_resident", "max_queued", "max_depth", "max_agents", "min_free_memory"),
    *("MailboxFull", "AgentClosed", "TurnInterrupted"),
    "deadlock on a task",
    "deadlock on a semaphore",
}


@pytest.mark.parametrize("first", range(0, 3000, 1000))
def test_random_calls_and_faults_break_no_promise(first):
    seen = run_seeds("random_run", range(first, first + 1000))
    assert set(seen) >= RARE_EVENTS


def test_recursion_finishes_within_the_resident_places():
    assert run_seeds("recursion", range(300))["reclaim"]


def test_semaphore_holders_that_wait_for_children_finish():
    assert run_seeds("semaphore_holders", range(200))["reclaim"]


def test_a_seed_replays_exactly():
    for seed in range(50):
        first, second = random_run(seed), random_run(seed)
        assert (first.seen, first.now()) == (second.seen, second.now())


# A method, a piece of its source, what replaces that, and what a checker must then say.
BREAKAGES = {
    "one slot too many": (
        *(Gate.admit, ">= self._limits.max_active", "> self._limits.max_active"),
        "max_active is exceeded|active count",
    ),
    "a slot is never freed": (
        *(Gate.withdraw, "self.holders.pop(turn, None)", "pass"),
        "slot leaked|no progress|active count",
    ),
    "one process too many": (
        *(Residency._load_waiting, "- len(self.processes)", "- len(self.processes) + 1"),
        "max_resident is exceeded",
    ),
    "a pinned agent gives way": (
        *(Residency.vacate, "node.settings.pin and", "False and"),
        "pinned agent is unloaded|place leaked",
    ),
    "the newest task goes first": (
        *(Turns._claim_task, "next(iter(", "next(reversed("),
        "overtook an older one",
    ),
    "a Result is dropped": (
        *(Turns._conclude, "any(task.report", "all(task.report"),
        "a Result is missing",
    ),
    "an interrupted turn reports": (
        *(Turns._conclude, "if not interrupted and any", "if any"),
        "interrupted turn gave a Result",
    ),
    "a task is retried too often": (
        *(Turns.end, "turn.attempt < node", "turn.attempt <= node"),
        "ran too often",
    ),
    "the next task is forgotten": (
        *(Turns.end, "self.start_next(node)", "pass"),
        "no progress",
    ),
    "a sleeper is not told of a task": (
        *(Turns._put, "self._effects.tasks_changed(node)", "pass"),
        "sleeps on unread mail",
    ),
    "a deaf turn is never killed": (
        *(Turns._force, "self._residency.kill(turn.node.process)", "pass"),
        "close took too long|no progress",
    ),
    "a close misses the grandchildren": (
        *(Closing.close, "top.subtree()", "[top, *top.children]"),
        "live agent is left under a closed parent|under a closed",
    ),
    "a refusal leaves a trace": (
        *(Tree.check_spawn, "self._check_caller(parent)", "self.gate.peak_waiting += 1"),
        "refused call changed something",
    ),
    "a stall goes unnoticed": (
        *(Gate._hold, "remedy is None and self._all_are_blocked()", "False"),
        "no progress",
    ),
    "a deadlock is not broken": (
        Deadlocks._check,
        "while graph.blocked:",
        "while False:",
        "no progress",
    ),
    "a suspected deadlock is not confirmed first": (
        Deadlocks._check,
        "if waiter.is_confirmed]",
        "]",
        "could end was failed as a deadlock",
    ),
    "a semaphore lets one more in": (
        *(Semaphores.acquire, "< limit", "<= limit"),
        "semaphore's limit is exceeded",
    ),
}


@pytest.mark.parametrize(("method", "old", "new", "complaint"), BREAKAGES.values(), ids=BREAKAGES)
def test_the_checkers_catch_broken_rules(monkeypatch, method, old, new, complaint):
    source = textwrap.dedent(inspect.getsource(method))
    assert old in source, "the rule has been rewritten: break it in another way"
    module, broken = sys.modules[method.__module__], {}
    exec(source.replace(old, new), vars(module), broken)
    owner = getattr(module, method.__qualname__.split(".")[0])
    monkeypatch.setattr(owner, method.__name__, broken[method.__name__])

    with pytest.raises(AssertionError, match=complaint) as caught:
        run_seeds("random_run", range(2000))
    assert "Replay it" in caught.value.__notes__[0]
