"""A fork server: an interpreter with no threads, from which agents are forked.

It is their parent, so it reports their exits and ends whatever they leave behind. If the
supervisor dies, it ends them all and removes what was temporary.
"""

import _signal  # type: ignore[import-not-found]
import fcntl
import gc
import multiprocessing
import os
import resource
import select
import signal
import socket
import sys
from array import array
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any, NoReturn

from actors.agent import output, process_exit, rehearsal, runner, script_objects, stacks
from actors.agent.debugging import enter_debugger
from actors.agent.preloading import Preload
from actors.agent.session import Run
from actors.agent.spare import Spare
from actors.supervisor import reaping
from actors.supervisor.launch import set_title
from actors.values.imports import ImportSpec
from transport.link import Link


def main(descriptor: int) -> None:
    set_title("template")
    connected = socket.socket(fileno=descriptor)
    connected.set_inheritable(False)
    Template(Link(connected)).serve()


class Template:
    _preload: Preload

    def __init__(self, link: Link) -> None:
        self._link = link
        self._signals = reaping.watch_children()
        self._agents: set[int] = set()
        self._orphans: set[int] = set()
        """The agents of dead fork servers, whose groups must end with the supervisor too."""
        self._run: Run | None = None
        self._spare: Spare | None = None
        self._process = multiprocessing.Process(target=self._become_agent)
        self._sentinel, keeps_sentinel_open = os.pipe()
        # An agent that leaves no process behind writes its pid here. That spares the search for
        # orphans, which takes longer the more agents there are.
        self._clean_exits = os.pipe()
        self._clean_pids: set[int] = set()
        for end in self._clean_exits:
            os.set_blocking(end, False)
        sockets = (*self._signals, link.socket)
        self._not_for_agents = [keeps_sentinel_open, self._clean_exits[0]]
        self._not_for_agents += [each.fileno() for each in sockets]
        self._poller = select.poll()
        self._poller.register(self._signals[0], select.POLLIN)
        self._poller.register(link.socket, select.POLLIN)
        output.capture.install()
        script_objects.install_reducer()
        sys.breakpointhook = enter_debugger

    def serve(self) -> NoReturn:
        try:
            while True:
                for descriptor, _ in self._poller.poll():
                    if descriptor == self._signals[0].fileno():
                        self._reap()
                self._link.receive()
                while self._link.received:
                    message = self._link.received.popleft()
                    getattr(self, f"_on_{message[0]}")(*message[1:])
                    self._flush()
                self._flush()
        except (EOFError, ConnectionError):
            self._outlive_supervisor()

    def _flush(self) -> None:
        writable = 0 if self._link.flush() else select.POLLOUT
        self._poller.modify(self._link.socket, select.POLLIN | writable)

    def _on_open(self, run: list[Any], run_lock: int, descriptor_limit: int) -> None:
        try:
            self._run = Run(*run)
            self._preload = Preload(self._run.base_environment)
            self._run.interrupts.install()
            rehearsal.rehearse(self._run, self._preload)
            stacks.answer_requests(self._run.files)
        except FileNotFoundError:
            # The run has ended, or the supervisor will restore its directory and try again.
            os._exit(1)
        self._not_for_agents.append(run_lock)
        os.set_inheritable(run_lock, False)
        hard_limit = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
        resource.setrlimit(resource.RLIMIT_NOFILE, (descriptor_limit, hard_limit))
        gc.freeze()
        self._link.queue(["opened"])

    def _on_adopt(self, pids: list[int]) -> None:
        self._orphans.update(pids)

    def _on_forget(self, pid: int) -> None:
        self._orphans.discard(pid)

    def _on_import(self, fields: list[Any], modules: list[str] | None) -> None:
        with self._importing():
            failure, safe_modules = self._preload.load(ImportSpec.from_wire(fields), modules)
        self._link.queue(["imported", failure, safe_modules])

    def _on_offer(self, fields: list[Any]) -> None:
        """Say whether agents of this spec can be forked here."""
        spec, failure = ImportSpec.from_wire(fields), None
        if can_serve := self._preload.can_serve(spec):
            module_count = len(sys.modules)
            failure = self._preload.verify(spec)
            if len(sys.modules) != module_count:
                gc.freeze()
                self._on_drop_spare()
        self._link.queue(["answered", can_serve, failure])

    @contextmanager
    def _importing(self) -> Iterator[None]:
        """An import may take any time, and must not keep this process from noticing the end."""
        link = self._link.socket

        def check_supervisor(*_: object) -> None:
            poller = select.poll()
            poller.register(link, select.POLLHUP)
            if poller.poll(0):
                self._outlive_supervisor()

        flags = fcntl.fcntl(link, fcntl.F_GETFL)
        signal.signal(signal.SIGIO, check_supervisor)
        fcntl.fcntl(link, fcntl.F_SETOWN, os.getpid())
        fcntl.fcntl(link, fcntl.F_SETFL, flags | os.O_ASYNC)
        check_supervisor()
        gc.disable()
        yield
        gc.freeze()
        gc.enable()
        fcntl.fcntl(link, fcntl.F_SETFL, flags)
        signal.signal(signal.SIGIO, signal.SIG_DFL)

    def _on_fork(self, ticket: int, identity: bytes) -> None:
        try:
            pid = self._assign(identity)
        except OSError as error:
            self._link.queue(["not forked", ticket, error.strerror])
        else:
            self._link.queue(["forked", ticket, pid])

    def _on_add_spare(self) -> None:
        with suppress(OSError):
            self._spare = self._spare or self._fork()

    def _on_drop_spare(self) -> None:
        if spare := self._spare:
            spare.dismiss()
            self._agents.remove(spare.pid)
            self._spare = None

    def _assign(self, identity: bytes) -> int:
        spare, self._spare = self._spare, None
        if spare:
            with suppress(BrokenPipeError):
                return spare.assign(identity)
        return self._fork().assign(identity)

    def _fork(self) -> Spare:
        # `Process.start` would poll every child, hold two pipes for each, and dirty a hundred
        # pages, which each child then owns. So this forks, and the child boots as it would there.
        self._newest = spare = Spare.fork()
        if spare.pid == 0:
            code = 1
            try:
                process_exit.reset_exit_handlers()
                # Without a stdin, multiprocessing does not close it and open another one.
                sys.stdin = None
                code = self._process._bootstrap(self._sentinel)  # type: ignore[attr-defined]
                process_exit.finalize()
                output.capture.end_turn()
                if not reaping.kill_escaping():
                    os.write(self._clean_exits[1], array("I", [os.getpid()]))
            finally:
                os._exit(code)
        self._agents.add(spare.pid)
        return spare

    def _become_agent(self) -> None:
        assert self._run is not None
        set_title("spare")
        sys.stdin = sys.__stdin__
        _signal.set_wakeup_fd(-1)
        _signal.signal(_signal.SIGCHLD, _signal.SIG_DFL)
        for inherited in self._not_for_agents:
            os.close(inherited)
        self._preload.reseed_generators()
        runner.serve(self._run, self._preload, self._newest.await_identity)

    def _reap(self) -> None:
        self._signals[0].recv(4096)
        exits = [(pid, code) for pid, code in reaping.exited_children() if pid in self._agents]
        with suppress(BlockingIOError):
            self._clean_pids.update(array("I", os.read(self._clean_exits[0], 1 << 16)))
        exited_pids = {pid for pid, _ in exits}
        for pid in exited_pids:
            self._agents.remove(pid)
            if self._spare and self._spare.pid == pid:
                os.close(self._spare.pipe)
                self._spare = None
            reaping.send_signal(-pid, signal.SIGKILL)
        if not exited_pids <= self._clean_pids:
            reaping.kill_strays(self._agents)
        self._clean_pids &= self._agents
        for pid, code in exits:
            self._link.queue(["exited", pid, code])

    def _outlive_supervisor(self) -> NoReturn:
        for pid in self._orphans:
            reaping.send_signal(-pid, signal.SIGKILL)
        for pid in self._agents:
            reaping.kill_agent(pid)
        for pid in self._agents:
            os.waitpid(pid, 0)
        reaping.kill_strays(())
        if self._run:
            reaping.remove_scratch(self._run.files)
        os._exit(0)
