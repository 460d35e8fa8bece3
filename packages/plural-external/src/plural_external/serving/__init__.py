"""Take episodes from Jobs.

asgi ──▶ channel ──▶ service ──▶ threads, shutdown
the doors: POST and WebSocket    admits and runs episodes
"""
