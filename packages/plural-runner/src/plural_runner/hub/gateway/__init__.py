"""The hub's model gateway: an execution calls the team's provider with a key of its own.

options, calls, budget    rules, free of I/O
store                     keys and calls in the database, which every replica shares
relay, routes             the hub's side
grants                    the Job's side; `messages` is what the two exchange
"""
