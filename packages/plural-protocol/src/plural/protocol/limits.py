"""How much an agent may send."""

MIB = 1024 * 1024

ACTION_BYTES = MIB
ANSWER_BYTES = MIB
TRACE_BYTES = 8 * MIB
# The reply to a start may hold both an answer and a trace.
FIRST_REPLY_BYTES = ANSWER_BYTES + TRACE_BYTES
# What a service reads before it has checked the signature.
START_BYTES = 8 * MIB
NESTING = 100
IDEMPOTENCY_KEY_CHARS = 255

# A Job closes an idle connection only after this long, so a client can safely reuse a younger one.
KEEP_ALIVE_SECONDS = 75
