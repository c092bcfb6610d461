"""The handlers of `application.py` that are stored by name."""

import os

import actors


async def count_turns(agent, task):
    agent.state["turn_count"] = agent.state.get("turn_count", 0) + 1
    return [task, agent.state["turn_count"]]


def add(left: int, right: int) -> int:
    """Add two integers."""
    return left + right


def build_pydantic_agent():
    from openai import AsyncOpenAI
    from pydantic_ai import Agent
    from pydantic_ai.models.openai import OpenAIChatModel
    from pydantic_ai.providers.openai import OpenAIProvider

    client = AsyncOpenAI(
        base_url=os.environ["SPAWNTREE_BASE_URL"],
        api_key="none",
        default_headers={"X-Agent-Path": actors.current_agent().path},
    )
    return Agent(OpenAIChatModel("m", provider=OpenAIProvider(openai_client=client)))
