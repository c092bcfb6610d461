"""The protocol as a state machine: events in, effects out, and no I/O.

Three facts are kept apart. Mail is *queued* by its sender, straight into a mailbox, and the rules
never hear of it. A waiter is *woken* by that mailbox. Only a task *starts a turn*, and only that
passes through here.

    tree        the whole, and the requests that callers make
    registry    which paths exist
    gate        which queued turn gets a slot
    residency   which agents have a process
    turns       one turn, from its slot to its outcome
    deadlocks   cycles among long waits
    closing     ending a subtree
    budgets, semaphores, rates    limits that users name

Turns and processes are objects that are never reused, so a late event about one is harmless.
"""
