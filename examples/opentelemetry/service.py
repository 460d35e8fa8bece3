"""A hand-written agent loop, traced through OpenTelemetry, that takes episodes from Plural Jobs."""

import json
import os

from openai import OpenAI, omit
from openinference.instrumentation.openai import OpenAIInstrumentor

from plural.external import otel, serve

PROMPT = "Do the task with your tools, and end with a short summary."
MODEL = os.environ["OPENAI_MODEL"]

otel.instrument()
OpenAIInstrumentor().instrument()
client = OpenAI()


def work(episode, run):
    files = [f"{name}:\n{episode.read(name).decode(errors='replace')}" for name in episode.files]
    messages = [{"role": "system", "content": PROMPT}]
    messages += [{"role": "user", "content": text} for text in (episode.task.instructions, *files)]
    while True:
        tools = omit if episode.done or not episode.actions else episode.tools()
        reply = client.chat.completions.create(model=MODEL, messages=messages, tools=tools)
        message = reply.choices[0].message
        if not message.tool_calls:
            return message.content
        messages.append(message.to_dict())
        for call in message.tool_calls:
            result = json.dumps(take(episode, call.function))
            messages.append({"role": "tool", "tool_call_id": call.id, "content": result})


def take(episode, function):
    if episode.done:
        return {"error": "The episode is over."}
    return episode.act(function.name, **json.loads(function.arguments))


app = serve.app(work)
