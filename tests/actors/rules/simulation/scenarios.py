"""Whole runs. Each takes a seed, and fails an assertion or returns its world."""

from collections import Counter
from random import Random

from actors.values.options import Limits, Settings
from tests.actors.rules.simulation.jobs import (
    Job,
    RandomUser,
    Wait,
    Work,
    acquire_semaphore,
    release_semaphore,
)
from tests.actors.rules.simulation.world import Faults, World

_CALM_ROUNDS_MAX = 200


def random_run(seed):
    """Random calls and faults. Then the faults stop, and everything must finish."""
    random = Random(seed)
    limits = Limits(
        max_active=random.choice([1, 1, 2, 3, 8]),
        max_resident=random.choice([1, 2, 3, 4, 6, 16]),
        on_full=random.choice(["queue", "queue", "reject"]),
        max_queued=random.choice([0, 3, 100, 100]),
        max_depth=random.choice([1, 3, 64, 64]),
        max_agents=random.choice([4, 100, 100]),
        grace=random.choice([0, 0.05, 1]),
        mailbox_bytes=random.choice([50, 10_000]),
    )
    world = World(random, limits, Faults(), lambda world, turn: Job(world, turn, user.handler))
    user = RandomUser(world)
    world.faults = Faults(user.rate(0.1), user.rate(0.2), user.rate(0.8), user.rate(0.3))
    mishaps = user.rate(0.5)
    if world.chance(0.2):
        _restore_agents(world, user)
    for _ in range(random.randrange(4, 25)):
        user.act(world.root)
        if world.chance(mishaps):
            _mishap(world, user)
        world.run_for(random.choice([0, 0, 0.002, 0.05, 0.5]))
        _check_sleepers(world)
    if world.chance(0.8):
        world.faults, world.shortage = Faults(), None
        _come_to_rest(world)
        _check_no_place_leaked(world)
    _end(world)
    return world


def recursion(seed):
    """Parents that wait for children finish on any number of slots, if the places allow."""
    random = Random(seed)
    depth, fan_out = random.choice([(2, 3), (3, 2), (3, 1), (5, 1)])
    # With more slots than unreserved places, slow parents would pass for flat work and get them.
    slots = random.randint(1, depth)
    limits = Limits(max_active=slots, max_resident=2 * depth + random.randrange(4))

    def handler(job):
        count = fan_out if job.node.depth < depth else 0
        for task in [world.spawn(job.node, f"c{n}", Settings()) for n in range(count)]:
            yield Wait("a task", lambda task=task: task in world.outcomes)
        yield Work(random.choice([0.001, 0.1]))

    faults = Faults(lag=random.choice([0, 0.3]))
    world = World(random, limits, faults, lambda world, turn: Job(world, turn, handler))
    for number in range(random.randrange(1, 14)):
        world.spawn(world.root, f"t{number}", Settings())
    _come_to_rest(world)
    assert not world.auditor.stalls, "recursion stalled although the places allow it"
    assert {outcome.status for outcome in world.outcomes.values()} == {"completed"}
    _end(world)
    return world


def semaphore_holders(seed):
    """Holders that wait for a child finish, however many agents queue for the semaphore."""
    random = Random(seed)
    limits = Limits(max_active=random.choice([2, 4, 64]), max_resident=random.choice([6, 8, 16]))
    semaphore_limit = random.randint(1, min(2, limits.max_active - 1))

    def handler(job):
        if job.node.depth == 1:
            yield from acquire_semaphore(job, "s", semaphore_limit)
            seconds = random.choice([0.001, 0.3, 3])
            yield random.choice([Work(seconds), Wait("mail", lambda: False, seconds)])
            task = world.spawn(job.node, "child", Settings())
            yield Wait("a task", lambda: task in world.outcomes, target=[task])
            release_semaphore(job, "s")

    world = World(random, limits, Faults(), lambda world, turn: Job(world, turn, handler))
    for number in range(limits.max_resident + random.randrange(8)):
        world.spawn(world.root, f"t{number}", Settings())
        # The reserve depends on contention, which must begin before max_resident is reached.
        world.run_for(0.06 if number <= semaphore_limit else random.choice([0, 0.01, 0.06]))
    world.run_for(200)
    assert not world.auditor.stalls, "a semaphore's holder stalled"
    world.auditor.check_at_rest(world.tree.capacity())
    assert {outcome.status for outcome in world.outcomes.values()} == {"completed"}
    _end(world)
    return world


SCENARIOS = {scenario.__name__: scenario for scenario in (random_run, recursion, semaphore_holders)}


def run_seeds(name, seeds):
    """How often each kind of event happened. A failure says how to replay its seed."""
    seen = Counter()
    for seed in seeds:
        try:
            seen += SCENARIOS[name](seed).seen
        except Exception as error:
            error.add_note(f"seed {seed} failed. Replay it: python -m {__package__} {seed} 1")
            raise
    return seen


def _restore_agents(world, user):
    """As a resume does: tasks that had not begun are held back for a moment."""
    for name in "ab":
        node = world.add(f"/root/{name}", world.root, user.settings())
        node.paused = True
        world.tree.turns.accept(task := world.new_task(None, node))
        user.tasks.append(task)
        world.later(0.5, lambda node=node: world.tree.unpause(node))


def _mishap(world, user):
    tree, roll = world.tree, world.random.random()
    process = world.random.choice(list(world.alive)) if world.alive else None
    if roll < 0.25:
        world.shortage = None if world.shortage else "memory is short"
    elif process is None:
        return
    elif roll < 0.6:
        world.die(process)
    elif roll < 0.7:
        for process in list(world.alive):
            world.die(process, "lost its template")
    elif roll < 0.8 and process.node.turn:
        tree.fail_turn(process.node.turn, "over its memory cap")
    elif not process.node.closing:
        old = process.node.settings
        tree.configure(process.node, user.settings()._replace(retries=old.retries, lend=old.lend))


def _check_sleepers(world):
    for node, job in world.jobs.items():
        if job.wait and job.wait.what == "mail":
            assert job.mailbox.unread + len(node.tasks) == 0, "an agent sleeps on unread mail"
        elif job.wait:
            assert not job.wait.is_over(), "an agent sleeps although its wait is over"


def _come_to_rest(world):
    """The root joins. It helps only those that wait for mail, which nobody else may send."""
    world.tree.gate.root_is_joining = True
    for _ in range(_CALM_ROUNDS_MAX):
        world.run_for(3)
        _check_sleepers(world)
        for job in list(world.jobs.values()):
            if job.wait and job.wait.what == "mail":
                world.send(job.node)
        world.tree.turns.take_over(world.root, list(world.root.tasks.values()))
        if not world.auditor.open_tasks:
            break
    world.run_for(3)
    world.auditor.check_at_rest(world.tree.capacity())
    assert world.clock.is_idle, "an idle tree has a timer running"
    assert not world.tree.deadlocks.waiters, "a reported wait outlived its turn"
    assert not world.semaphores.waiter_count, "the count of semaphore waiters is wrong"
    for node in world.auditor.agents:
        owes_turn = world.mailboxes[node].owes_turn and node.settings.wake_on_result
        assert not owes_turn, "a Result did not wake its idle parent"
        assert world.tree.status(node) in ("completed", "errored", "interrupted"), "not at rest"


def _check_no_place_leaked(world):
    pinned = {node for node in world.auditor.processes if node.settings.pin}
    assert set(world.tree.residency.placed) == pinned, "a place leaked"


def _end(world):
    world.tree.end_run(world.expect_closed("/root"))
    world.tree.turns.take_over(world.root, list(world.root.tasks.values()))
    world.run_for(5)
    world.auditor.check_at_rest(world.tree.capacity())
    assert not world.auditor.agents, "an agent outlived the run"
    assert not world.auditor.processes, "a process outlived the run"
    assert not world.tree.residency.placed, "a place leaked"
    assert world.clock.is_idle, "a timer outlived the run"
