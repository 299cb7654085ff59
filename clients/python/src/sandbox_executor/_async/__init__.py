"""The asynchronous client. `generate.py` makes the blocking one from it."""
