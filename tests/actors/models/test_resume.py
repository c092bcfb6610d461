"""A model's cut-off task runs again together with the tasks of its descendants."""

import os
import signal
import subprocess
import threading

import pytest

import actors
from actors.models import ModelAgent
from actors.models.toolset import TURN_ABORTED
from actors.testing import Hang, ScriptedModel, call
from tests.actors.adapters.test_frameworks import langchain, openai_agents, pydantic_ai
from tests.actors.models.helpers import WAIT, results_in, spawn
from tests.actors.models.test_ask import ask, flags
from tests.support import SPAWNTREE


class Chain:
    """A script in which each agent delegates to a child, and `leaf` hangs in the first run."""

    def __init__(self, top):
        self.paths = [top, f"{top}/middle", f"{top}/middle/leaf"]
        self.is_resumed = False
        self._is_idle = {path: threading.Event() for path in self.paths}

    def __call__(self, request):
        path = request.agent
        if path == self.paths[-1]:
            self._is_idle[path].set()
            return "leaf answer" if self.is_resumed else Hang()
        if results := results_in(request):
            return results[0].rpartition("\n")[2]
        if "spawn_agent" not in request.texts("call"):
            name = "middle" if path == self.paths[0] else "leaf"
            return spawn(name, f"task of {name}", fork_turns="none")
        self._is_idle[path].set()
        return WAIT

    def wait_until_idle(self):
        assert all(event.wait(50) for event in self._is_idle.values())

    def assert_tasks_appear_once(self, endpoint):
        for path in self.paths:
            texts = endpoint.requests_of(path)[-1].texts("user")
            assert sum("task of" in text for text in texts) == 1, texts
            assert TURN_ABORTED not in texts


HANDLERS = {
    "model": lambda: ModelAgent("scripted"),
    "openai_agents": openai_agents,
    "pydantic_ai": pydantic_ai,
    "langchain": langchain,
}


@pytest.mark.parametrize(
    ("kind", "ending"), [*((kind, "shutdown") for kind in HANDLERS), ("model", "SIGKILL")]
)
def test_exist_ok_resumes_the_descendants_of_a_model(tmp_path, monkeypatch, kind, ending):
    chain = Chain("/root/top")
    with ScriptedModel(chain) as endpoint:
        monkeypatch.setenv("SPAWNTREE_BASE_URL", endpoint.base_url)
        monkeypatch.setenv("SCRIPTED_URL", endpoint.base_url)
        monkeypatch.setenv("LANGSMITH_TRACING", "false")
        handler = HANDLERS[kind]()
        with actors.start(tmp_path, grace=20) as root:
            root.spawn_agent("top", handler, "task of top", exist_ok=True)
            chain.wait_until_idle()
            if ending == "SIGKILL":
                os.kill(root.supervisor_pid, signal.SIGKILL)
        chain.is_resumed = True
        with actors.start(tmp_path) as root:
            task = root.spawn_agent("top", handler, "task of top", exist_ok=True)

            assert task.result(50) == "leaf answer"
        chain.assert_tasks_appear_once(endpoint)


def cut_off_ask(endpoint, wait_until_ready, run_directory, signal_number):
    command = [*SPAWNTREE, "ask", "task of root", *flags(endpoint), "--run-dir", run_directory]
    with subprocess.Popen(
        command,
        stderr=subprocess.PIPE,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as process:
        try:
            wait_until_ready()
        finally:
            process.send_signal(signal_number)
        # Standard error closes when the supervisor has exited too.
        process.communicate()


@pytest.mark.parametrize("signal_number", [signal.SIGINT, signal.SIGKILL])
def test_ask_with_the_same_prompt_continues_the_whole_tree(scripted, tmp_path, signal_number):
    chain = Chain("/root")
    endpoint, _ = scripted(chain)
    cut_off_ask(endpoint, chain.wait_until_idle, tmp_path, signal_number)
    chain.is_resumed = True

    assert ask(endpoint, "task of root", "--run-dir", tmp_path).stdout == "leaf answer\n"
    chain.assert_tasks_appear_once(endpoint)


def test_under_another_prompt_a_wait_resumes_the_descendants(scripted, tmp_path):
    chain = Chain("/root")
    endpoint, _ = scripted(chain)
    cut_off_ask(endpoint, chain.wait_until_idle, tmp_path, signal.SIGINT)
    chain.is_resumed = True

    assert ask(endpoint, "continue", "--run-dir", tmp_path).stdout == "leaf answer\n"
    assert endpoint.requests_of("/root")[-1].texts("user")[1:3] == [TURN_ABORTED, "continue"]


def test_a_child_with_a_queued_follow_up_continues_its_cut_off_task_first(scripted, tmp_path):
    def follow_up(_request):
        endpoint.wait_for("/root/a")
        return call("followup_task", target="a", message="second")

    def gather(request):
        is_waiting.set()
        return "done" if results_in(request) else WAIT

    is_waiting = threading.Event()
    endpoint, _ = scripted(
        {
            "/root": [spawn("a", "first", fork_turns="none"), follow_up, *[gather] * 3],
            "/root/a": [Hang(), "answer"],
        }
    )
    cut_off_ask(endpoint, lambda: is_waiting.wait(50), tmp_path, signal.SIGKILL)

    assert ask(endpoint, "task of root", "--run-dir", tmp_path).stdout == "done\n"
    texts = endpoint.requests_of("/root/a")[-1].texts("user")
    assert [text.rpartition("\n")[2] for text in texts] == ["first", "second"]


def test_a_prompt_that_was_answered_is_a_new_turn_when_it_is_repeated(tree, scripted):
    endpoint, model = scripted(["one", "two"])

    assert [model.ask(tree, "again") for _ in range(2)] == ["one", "two"]
    assert endpoint.requests[1].texts("user") == ["again", "again"]
