"""A node process: it forks the agents of one machine and passes their links to the supervisor."""

import os
import socket
import sys
import tempfile
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import Any

from actors.rules.records import Node, Process
from actors.supervisor import descriptors
from actors.supervisor.cluster.node_mail import NodeMail
from actors.supervisor.cluster.output import NodeOutput
from actors.supervisor.cluster.wire import Wire
from actors.supervisor.launch import set_title
from actors.supervisor.loop import Connection, Loop
from actors.supervisor.machine import Machine
from actors.supervisor.memory import FreeMemory
from actors.supervisor.reaping import remove_scratch
from actors.supervisor.run_directory import make_live_directory
from actors.supervisor.site import Child
from actors.values.errors import InvalidRequest, to_wire
from actors.values.files import HAS_NODES, map_board
from actors.values.imports import ImportSpec
from actors.values.options import DRIVER, Limits, Settings
from transport.extensions import disable_class_imports

_SILENT_BEATS_MAX = 10
_PREFIX = "spawntree-node-"
_HOST_ONLY = f"this works only on the host's machine: spawn the agent with node={DRIVER!r}"


def main(descriptor: int) -> None:
    set_title("node")
    disable_class_imports()
    connected = socket.socket(fileno=descriptor)
    connected.set_inheritable(False)
    with ExitStack() as cleanup:
        NodeProcess(connected, cleanup).serve()
    os._exit(0)


class NodeProcess:
    def __init__(self, connected: socket.socket, cleanup: ExitStack) -> None:
        self._loop, self._cleanup = Loop(), cleanup
        self._connection = Connection(self._loop, connected, lambda _: None, lambda: None)
        self._wire = Wire(
            self._loop,
            self._connection,
            self,
            _SILENT_BEATS_MAX,
            lambda log, waited: self._machine.free_lock(log, waited),
        )
        self._is_open = self._is_leaving = False
        self._paths: dict[int, str] = {}
        self._children: dict[int, Child] = {}
        self._takes: set[tuple[int, int]] = set()
        """The requests whose answer will hold tasks."""

    def serve(self) -> None:
        while self._connection.is_open and not self._is_leaving:
            self._loop.run_once()
            if self._is_open:
                self._mail.pump()
            self._wire.flush()
            self._loop.flush()
        self._connection.drain(_SILENT_BEATS_MAX)

    def on_open(self, limits: dict[str, Any], run_id: int, home_directory: str) -> None:
        directory, loop = tempfile.mkdtemp(prefix=_PREFIX), self._loop
        files = make_live_directory(directory, _PREFIX, is_temporary=True)
        self._cleanup.callback(remove_scratch, files)
        self._home_directory, self._board = home_directory, map_board(files)
        self._board[HAS_NODES] = 1
        checked = Limits(**limits)
        self._mail = NodeMail(
            loop, files, checked.mailbox_bytes, lambda m: self._wire.mail.append(m)
        )
        self._output = NodeOutput(loop, files, lambda *run: self._send("output", *run))
        self._memory = FreeMemory(checked.min_free_memory)
        self._machine = Machine(
            loop,
            [list(files), limits, run_id],
            os.open(directory, os.O_RDONLY),
            mailbox=lambda node: self._mail.copy(node.id),
            on_exit=self._exited,
            on_fault=lambda child, cause: self._send("fault", child.process.id, cause),
            on_sigterm=self._connection.close,
        )
        self._cleanup.callback(self._machine.templates.close)
        descriptors.raise_limit_for(checked.max_resident)
        loop.listen(files.socket, self._accept)
        self.on_mail, self.on_task = self._mail.land, self._mail.mark_task
        self.on_tasks, self.on_route = self._mail.show_tasks, self._mail.add_route
        self.on_was_read, self.on_refuse_mail = self._mail.make_room, self._mail.refuse_mail
        self.on_was_shown = self._output.make_room
        self._is_open = True

    def on_board(self, board: bytes) -> None:
        self._board[:] = board

    def on_host(self, agent_id: int, path: str) -> None:
        self._paths[agent_id] = path
        self._mail.host(agent_id)

    def on_forget(self, agent_id: int, keeps_mail: bool) -> None:
        self._paths.pop(agent_id, None)
        self._mail.forget(agent_id, keeps_mail)

    def on_report(self, number: int, agent_id: int) -> None:
        self._mail.report(agent_id)
        self._send("answer", number, True)

    def on_verify(self, number: int, fields: list[Any]) -> None:
        answer = partial(self._send, "answer", number)
        self._machine.verify(self._localise_spec(fields), answer)

    def on_fork(self, key: int, agent_id: int, fields: list[Any]) -> None:
        process = Process(key, Node(agent_id, self._paths[agent_id], None, Settings()))
        needs, file = self._localise_spec(fields), self._mail.file_of_copy(agent_id)
        self._children[key] = child = Child(process, needs, self._machine, file)

        def go_on(error: str | None) -> None:
            if error or child.is_doomed:
                self._exited(child, f"could not be started: {error or 'it was stopped first'}")
            else:
                self._machine.fork(child)

        self._machine.verify(needs, go_on)
        self._send("memory", self._memory.shortage() is not None)

    def on_kill(self, key: int) -> None:
        if child := self._children.get(key):
            self._machine.kill(child)

    def on_interrupt(self, key: int, turn_id: int) -> None:
        if child := self._children.get(key):
            self._machine.interrupt(child, turn_id)

    def on_cap_memory(self, key: int, cap_bytes: int | None) -> None:
        if child := self._children.get(key):
            self._machine.cap_memory(child, cap_bytes)

    def on_dump_stack(self, number: int, key: int) -> None:
        answer = partial(self._send, "answer", number)
        if child := self._children.get(key):
            self._machine.dump_stack(child, answer)
        else:
            answer(None)

    def on_tell(self, key: int, message: list[Any]) -> None:
        child = self._children.get(key)
        if not (child and child.connection):
            return
        agent_id = child.process.node.id
        match message:
            case ["begin", _, _, _, task, snapshot]:
                self._mail.place_task(agent_id, task, begins_turn=True)
                if snapshot:
                    self._localise(*snapshot)
            case ["reply", number, tasks] if (key, number) in self._takes:
                self._takes.remove((key, number))
                for task in tasks:
                    self._mail.place_task(agent_id, task, begins_turn=False)
            case ["exit"]:
                child.process.leaving = True
        child.connection.send(message)

    def on_leave(self) -> None:
        self._is_leaving = True

    def _localise(self, launch: list[Any], checkpoint: list[Any]) -> None:
        handler, directory, _ = launch
        handler[1] = _search_path_here(handler[1])
        launch[1] = self._localise_directory(directory)
        # The copy's own header says how far the checkpoint had read.
        checkpoint[0] = None

    def _localise_spec(self, fields: list[Any]) -> ImportSpec:
        spec = ImportSpec.from_wire(fields)
        search_path = tuple(_search_path_here(list(spec.search_path)))
        return spec._replace(
            search_path=search_path, directory=self._localise_directory(spec.directory)
        )

    def _localise_directory(self, directory: str) -> str:
        is_missing_home = directory == self._home_directory and not Path(directory).is_dir()
        return os.getcwd() if is_missing_home else directory

    def _accept(self, connected: socket.socket) -> None:
        def on_hello(message: list[Any]) -> None:
            if message[0] != "hello":
                connection.send(["error", message[1], to_wire(InvalidRequest(_HOST_ONLY))])
                return
            if (child := self._machine.templates.claim(*message[2:])) is None:
                connection.close()
                return
            child.connection = connection
            connection.on_message = partial(self._pass_on, child)
            connection.on_close = partial(self._machine.templates.link_lost, child)
            self._send("ready", child.process.id, child.pid)

        connection = Connection(self._loop, connected, on_hello, lambda: None)

    def _pass_on(self, child: Child, message: list[Any]) -> None:
        key, agent_id = child.process.id, child.process.node.id
        match message:
            case ["checkpoint" | "ended" as name, *_, parts]:
                self._mail.report(agent_id)
                if parts and parts[0] is not None:
                    parts[0] = self._mail.release(agent_id, parts[0], is_idle=name == "ended")
            case ["take", number, _]:
                self._takes.add((key, number))
            case ["lock_is_stuck", _, path, waited_seconds]:
                self._machine.free_lock(self._mail.log_named(path), waited_seconds)
                return
        self._send("said", key, message)

    def _exited(self, child: Child, ending: str) -> None:
        self._machine.cap_memory(child, None)
        self._mail.report(child.process.node.id)
        del self._children[child.process.id]
        self._send("exited", child.process.id, ending)
        self._send("memory", self._memory.shortage() is not None)

    def _send(self, *message: object) -> None:
        self._wire.control.append(list(message))


def _search_path_here(senders: list[str]) -> list[str]:
    """Ray's runtime environment comes first. The sender's entries serve on a shared disk."""
    return list(dict.fromkeys([*sys.path, *senders]))
