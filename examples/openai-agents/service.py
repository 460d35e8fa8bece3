"""An OpenAI Agents SDK agent that takes episodes from Plural Jobs."""

import os

from agents import Agent, Runner

from plural.external import openai_agents, serve

PROMPT = "Do the task with your tools. Read its files first, and end with a short summary."
MODEL = os.environ["OPENAI_MODEL"]

# Without replace=True, the SDK would also upload each trace to OpenAI, unredacted.
openai_agents.install(replace=True)


async def work(episode, run):
    tools = openai_agents.episode_tools(episode)
    agent = Agent(name="Assistant", instructions=PROMPT, model=MODEL, tools=tools)
    # The result's final output becomes the answer.
    return await Runner.run(agent, episode.task.instructions, max_turns=episode.start.max_turns)


app = serve.app(work)
