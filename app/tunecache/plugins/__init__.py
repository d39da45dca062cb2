"""The adapters for each framework's tuner, which run in the user's process and call the agent.

They use only the standard library and run on Python 3.10, so a job's environment needs no tunecache. `run`
loads this package under another name, which is why its imports are relative.
"""
