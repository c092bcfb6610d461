"""The real rules against a fake clock, fake processes and fake handlers, all from one seed.

    clock       time, and everything that is due
    world       the rules' effects and the requests, in place of the supervisor
    jobs        one attempt at a handler, and the random things that it does
    auditor     the checkers, which know the promises and nothing of how they are kept
    deadlock_oracle   the checker of reported deadlocks
    scenarios   a whole run: faults first, then calm, then the end

`python -m tests.actors.rules.simulation FIRST COUNT` runs any range of seeds.
"""
