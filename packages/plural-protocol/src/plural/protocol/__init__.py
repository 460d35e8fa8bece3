"""What a Job and an agent's service must agree on. Nothing here touches the network.

Import the module you need: this package imports none of them, so that start-up stays quick.
"""
