"""The `plural-agent.yaml` that `plural external init` writes."""

from plural.protocol import hub
from plural.protocol.yamlfile import scalar
from plural_external.config import AgentConfig, TracingConfig


def render(agent: AgentConfig) -> str:
    def optional(text: str | None) -> str:
        return "null" if text is None else scalar(text)

    return f"""\
# Commit this file beside your agent. It names variables and secrets, never their values.

# Who the agent is.
agent:
  # The name that results and traces show.
  name: {scalar(agent.name)}
  # Your release label. A new version or url is a new revision. Override: PLURAL_AGENT_VERSION
  version: {optional(agent.version)}
  # The model name that results show. Needed to register.
  model: {optional(agent.model)}
  # Where Jobs send episodes: https, or http on localhost. Needed to register.
  url: {optional(agent.url)}
  # The secret in which the team that runs Jobs keeps your signing key.
  # Your service reads the same key from PLURAL_SIGNING_KEY.
  signing_key: {scalar(agent.secret_name)}
  # A PEM file that Jobs should trust, if your service has a private certificate.
  ca_bundle: null

# The hub that holds your registration and production traces.
plural:
  # The environment variable that holds your API key.
  api_key: {hub.KEY_VARIABLE}
  # If set, the hub refuses a key of any other project.
  project: null
  # The hub's address. null means {hub.URL_VARIABLE}, or else {hub.DEFAULT_URL}.
  api_url: null

# What is traced, and when it is sent.
tracing:
  # false traces nothing, not even episodes. Override: PLURAL_TRACE_ENABLED
  enabled: true
  # false traces only episodes, and needs no API key. Override: PLURAL_TRACE_PRODUCTION
  production: true
  # The share of production runs to trace, from 0 to 1. Override: PLURAL_TRACE_SAMPLE_RATE
  sample_rate: 1.0
  # end, interval:SECONDS or steps:COUNT. Override: PLURAL_TRACE_FLUSH
  flush: end
  # A field that is false never leaves your service. Episodes' traces go to whoever runs the Job.
  capture:
    # What users and the agent say, and the final answer.
    messages: true
    # System and developer messages.
    system_prompt: true
    # The model's reasoning text.
    reasoning: true
    # The arguments of each tool call.
    tool_arguments: true
    # What each tool returned.
    tool_results: true
    # Tokens, cost and latency.
    usage: true
    # Values from run.metadata(...).
    metadata: true
  # Regular expressions to replace with [REDACTED], in single quotes: ['\\d{{3}}-\\d{{2}}-\\d{{4}}']
  redact: []
  # A larger trace keeps its first steps, and says how many it dropped.
  max_trace_bytes: {TracingConfig().max_trace_bytes}
  # Labels for every trace, such as {{region: eu}}.
  tags: {{}}
"""
