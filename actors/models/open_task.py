"""Whether a model's turn continues a task that its history already holds.

Tasks are compared by content, since the root's prompt has no id and a sequence number differs
between the nodes of a cluster.
"""

from pprint import saferepr

from xxhash import xxh3_128_hexdigest

import actors
from actors.models.toolset import TURN_ABORTED

_UNANSWERED_TASK = "unanswered_task"
"""The key in `agent.state` of the digest of the task that a later turn can continue."""


def is_rerun(agent: "actors.AsyncAgent", content: object) -> bool:
    return bool(agent.state.get(_UNANSWERED_TASK) == _compute_digest(content))


def record_task(agent: "actors.AsyncAgent", content: object) -> None:
    agent.state[_UNANSWERED_TASK] = _compute_digest(content)


def clear_task(agent: "actors.AsyncAgent") -> None:
    agent.state.pop(_UNANSWERED_TASK, None)


def remove_abort_note(agent: "actors.AsyncAgent") -> None:
    """An interrupted root has checkpointed the note, which is false once its turn continues."""
    if agent.history and agent.history[-1].get("content") == TURN_ABORTED:
        agent.history.pop()


def _compute_digest(content: object) -> str:
    # Unlike `repr`, it sorts dicts.
    return xxh3_128_hexdigest(saferepr(content).encode())
