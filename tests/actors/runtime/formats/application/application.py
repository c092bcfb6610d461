"""A program whose run directory holds each kind of pickle that a user's run can hold.

python application.py write RUN_DIR     with the release that defines a format
python application.py resume RUN_DIR    with any later release; prints what it finds as JSON
"""

import json
import os
import sys
from dataclasses import dataclass

from handlers import add, build_pydantic_agent, count_turns

import actors
from actors.adapters.pydantic_ai import PydanticAgent
from actors.models import ModelAgent, Role
from actors.testing import ScriptedModel, call

SERVICE_KEY = os.environ["SERVICE_KEY"]
WRITER_VERSION = (3, 11)


@dataclass
class Plan:
    steps: list

    def count_steps(self):
        return len(self.steps)


def extend_plan(agent, step):
    plan = agent.state.setdefault("plan", Plan([]))
    plan.steps.append(step)
    agent.state["mail"] = agent.state.get("mail", []) + agent.drain()
    return {
        "step_count": plan.count_steps(),
        "mail": [[type(mail).__name__, mail.author, mail.content] for mail in agent.state["mail"]],
        "key": SERVICE_KEY[-3:],
        "mode": os.environ["MODE"],
    }


def answer_model_request(request):
    """Call `add` once for each task, then answer with the number of user messages and the sum."""
    last_item = request.body["input"][-1]
    if last_item.get("type") != "function_call_output":
        return call("add", left=2, right=3)
    return f"{len(request.texts('user'))} tasks, sum {last_item['output']}"


def answer_framework_request(request):
    return f"{len(request.texts('user'))} tasks"


def spawn_planner(root):
    return root.spawn_agent("planner", extend_plan, "a", env={"MODE": "dry-run"}, exist_ok=True)


def write(root):
    model = ModelAgent("m", tools=[add], roles={"adder": Role("Adds.", tools=[add])})
    root.spawn_agent("counter", count_turns, "first").result()
    root.spawn_agent("model", model, "first").result()
    root.spawn_agent("framework", PydanticAgent(build_pydantic_agent), "first").result()
    spawn_planner(root).result()
    root.send_message("planner", "stored")
    root.followup_task("planner", "b").result()
    root.state["plan"], root.state["mail"] = Plan(["x"]), root.drain()[0]


def resume(root):
    if sys.version_info[:2] != WRITER_VERSION:
        # Its handler is stored as bytecode.
        spawn_planner(root)
    names = "counter", "model", "framework", "planner"
    found = {name: root.followup_task(name, "second").result() for name in names}
    found["root"] = [root.state["plan"] == Plan(["x"]), repr(root.state["mail"])]
    print(json.dumps(found))


if __name__ == "__main__":
    mode, run_directory = sys.argv[1], os.path.abspath(sys.argv[2])
    # Each agent's working directory is stored, and must exist wherever the run is resumed.
    os.chdir("/")
    script = {"/root/model": answer_model_request, "/root/framework": answer_framework_request}
    with ScriptedModel(script) as endpoint:
        os.environ["SPAWNTREE_BASE_URL"] = endpoint.base_url
        with actors.start(run_directory) as root:
            {"write": write, "resume": resume}[mode](root)
