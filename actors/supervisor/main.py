"""The supervisor's life: open the run, serve it, and leave nothing behind."""

import gc
import os
import signal
import socket
import sqlite3
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from typing import Any

from actors.supervisor import (
    descriptors,
    limit_requests,
    resume,
    task_requests,
    tree_requests,
    turn_requests,
    wait_requests,
)
from actors.supervisor.clients import Client
from actors.supervisor.cluster import requests as cluster_requests
from actors.supervisor.launch import set_title
from actors.supervisor.ledger import Ledger
from actors.supervisor.loop import Connection
from actors.supervisor.reaping import remove_scratch
from actors.supervisor.run_directory import RunDirectory, make_live_directory
from actors.supervisor.store import Store
from actors.supervisor.world import World
from actors.values.errors import ActorError, RunDirectoryError, StorageError, to_wire
from actors.values.files import LIVE_PREFIX, RunFiles
from actors.values.options import Limits
from actors.values.paths import ROOT
from transport.codec import decode, encode
from transport.errors import LogDamaged
from transport.extensions import disable_class_imports
from transport.log import Log

_HANDLERS = (
    task_requests.HANDLERS
    | turn_requests.HANDLERS
    | wait_requests.HANDLERS
    | tree_requests.HANDLERS
    | limit_requests.HANDLERS
    | cluster_requests.HANDLERS
)
_FAREWELL_SECONDS = 2.0


def main(descriptor: int) -> None:
    set_title("supervisor")
    disable_class_imports()
    signal.signal(signal.SIGTERM, lambda *_: None)
    host = socket.socket(fileno=descriptor)
    host.set_inheritable(False)
    with ExitStack() as cleanup:
        try:
            _, request, run_dir, limits = decode(host.recv(1 << 16))
            world, torn = _open(run_dir, Limits(**limits), cleanup)
        except ActorError as error:
            host.sendall(encode(["fatal", to_wire(error)]))
            return
        except (OSError, sqlite3.Error) as error:
            host.sendall(encode(["fatal", to_wire(StorageError(f"cannot start a run: {error}"))]))
            return
        client = Client.accept(world, _HANDLERS, host)
        client.on_close = (world.end_run,)
        assert isinstance(client.connection, Connection)
        world.host = client.connection
        opening = [world.description, next(world.tree.ids), world.ledger.checkpoint(0), torn]
        client.reply(request, opening)
        farewell = _serve(world)
    world.host.say_last(farewell, _FAREWELL_SECONDS)
    # Freeing every object first would only keep the host waiting.
    os._exit(0)


def _open(run_dir: str | None, limits: Limits, cleanup: ExitStack) -> tuple[World, list[str]]:
    directory = RunDirectory(run_dir)
    cleanup.callback(os.close, directory.lock)
    files = make_live_directory(directory.path, LIVE_PREFIX, is_temporary=directory.is_temporary)
    cleanup.callback(remove_scratch, files)
    if directory.manifest.starts == 0:
        _create(files, limits)
    may_be_torn = directory.manifest.starts > 0 and directory.manifest.predates_boot
    try:
        store = Store(files.run, may_be_torn=may_be_torn)
        found = resume.survey(store, files, directory.manifest.format, may_be_torn=may_be_torn)
    except LogDamaged as error:
        raise RunDirectoryError(f"{files.run} is damaged: {error}") from None
    limits = replace(limits, max_resident=min(limits.max_resident, descriptors.agents_that_fit()))
    world = World(limits, directory, files, Ledger(store))
    cleanup.callback(world.home.templates.close)
    descriptors.raise_limit_for(limits.max_resident)
    world.loop.listen(files.socket, partial(Client.accept, world, _HANDLERS))
    store.start_writing(world.loop, durable=not files.is_temporary)
    resume.restore(world, found)
    world.ledger.commit()
    # Until run.json has this boot's time and this format, a restart repeats the recovery.
    store.sync()
    directory.open(files)
    return world, found.torn


def _create(files: RunFiles, limits: Limits) -> None:
    os.makedirs(os.path.dirname(files.mailbox(ROOT)), exist_ok=True)
    Store.create(files.run, durable=not files.is_temporary)
    Log.create(files.mailbox(ROOT), limits.mailbox_bytes)


def _serve(world: World) -> list[Any]:
    """Run until the tree has ended, and return the last word to the host."""
    gc.freeze()
    # Full collections would pause for longer the more agents are known.
    gc.set_threshold(10_000, 10, 100)
    try:
        while True:
            world.conclude_pass()
            if world.tasks_cut_off is not None and not world.cluster.remotes:
                break
            world.loop.run_once()
        world.events.flush()
        if not world.files.is_temporary:
            world.ledger.store.sync()
            world.post.trim_all()
            world.ledger.store.close()
    except (StorageError, OSError) as error:
        advice = "Nothing that was accepted is lost: make room and resume"
        return ["fatal", to_wire(StorageError(f"{error}. {advice}"))]
    return ["finished", world.tasks_cut_off]
