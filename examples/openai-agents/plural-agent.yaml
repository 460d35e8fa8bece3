# `plural external init` writes this file with every field, and a comment on each.
agent:
  name: openai-agents-example
  version: 0.1.0
  url: http://127.0.0.1:8000/plural
tracing:
  # Trace only episodes, which needs no hub and no API key.
  production: false
  capture:
    system_prompt: false
