"""The agent's side of one episode.

api ──▶ client ──▶ link ◀── http_link, or serving.channel
blocking   what each    carries one call to the Job, and its reply back
or async   call means
"""
