"""When a restored task that had not begun may start.

An agent whose spawn may be repeated is *held* (`Node.paused`), so that the repeated spawn can
replace its handler first. Only requests, ends of turns and a stall of the whole tree release it.
"""

from collections.abc import Callable
from functools import partial
from operator import attrgetter

from actors.rules.effects import Effects
from actors.rules.records import Node
from actors.rules.tree import Tree

_STALL_CHECK_INTERVAL_SECONDS = 0.5


class HeldTasks:
    def __init__(self, tree: Tree, effects: Effects) -> None:
        self._tree, self._effects = tree, effects
        self.unadopted: set[Node] = set()
        """Restored agents whose spawn may be repeated and has not been."""
        self._ancestors: set[Node] = set()
        """Agents that may have a held descendant."""

    def hold(self, node: Node) -> None:
        node.paused = True
        self._ancestors.update(node.ancestors())

    def release_for_wait(self, waiter: Node) -> None:
        """Release the agents whose mail `waiter` may be waiting for."""
        # A parent that runs an agent without adopting it will not adopt its siblings either.
        while waiter in self.unadopted and waiter.parent:
            waiter = waiter.parent
        self.release_descendants(waiter)

    def release_descendants(self, top: Node) -> None:
        """Skip those below an agent with a turn, which may adopt them until that turn ends."""
        unvisited = [top]
        while unvisited:
            if (node := unvisited.pop()) in self._ancestors:
                self._ancestors.remove(node)
                for child in node.children:
                    self._tree.unpause(child)
                    if child.turn is None:
                        unvisited.append(child)

    def release_when_stalled(self, waiter: Node, get_wait_state: Callable[[Node], int]) -> None:
        """Release every agent once nothing else could end `waiter`'s wait, which has no timeout.

        `get_wait_state` is 0 for an agent that is not waiting, and differs for each wait.
        """

        turn = waiter.turn

        def check(previous_states: list[int]) -> None:
            tree = self._tree
            held = [node for top in self._ancestors for node in top.children if node.paused]
            if not (held and turn and waiter.turn is turn) or tree.has_ended:
                return
            turns = sorted([*tree.gate.holders, *tree.gate.lenders], key=attrgetter("id"))
            states = [get_wait_state(tree.registry.root)]
            states += [get_wait_state(each.node) if each.has_begun else 0 for each in turns]
            if all(states) and states == previous_states:
                for node in held:
                    tree.unpause(node)
            else:
                self._effects.later(_STALL_CHECK_INTERVAL_SECONDS, partial(check, states))

        check([])

    def handle_turn_end(self, node: Node) -> None:
        if node in self._ancestors:
            # Deferred, because an effect must not call back into the rules.
            self._effects.later(0, partial(self._release_if_idle, node))

    def _release_if_idle(self, node: Node) -> None:
        if node.turn is None:
            self.release_descendants(node)
