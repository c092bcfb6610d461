"""Decides by brute force, from the fake handlers alone, whether a reported deadlock is real."""

import re


def check_deadlock(world, victim, message):
    blocked = _find_blocked_jobs(world)
    assert victim in blocked, "a wait that could end was failed as a deadlock"
    members = re.findall(r"(/root\S*) waits for", message)
    assert members[0] == victim.node.path, "a deadlock's message does not begin with its victim"
    assert set(members) <= {job.node.path for job in blocked}, "a deadlock names a free agent"


def _find_blocked_jobs(world):
    waits = {job: job.wait or job.last_wait for job in world.jobs.values()}
    blocked = {job for job, wait in waits.items() if wait and wait.target and not wait.timeout}
    while free := {job for job in blocked if _can_end(world, waits[job], blocked)}:
        blocked -= free
    return blocked


def _can_end(world, wait, blocked):
    if wait.is_over():
        return True
    if wait.what == "a task":
        return any(world.jobs.get(task.node) not in blocked for task in wait.target)
    if wait.what == "a semaphore":
        return any(wait.target in job.semaphores for job in set(world.jobs.values()) - blocked)
    return not any(job.node.path.startswith(f"{wait.target.path}/") for job in blocked)
