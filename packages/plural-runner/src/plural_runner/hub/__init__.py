"""The hub: a database of Jobs, Agents and production traces, its API and its pages."""
