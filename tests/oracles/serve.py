"""Runs in an oracle's environment, and calls the functions of this folder's modules for the tests."""

import importlib
import os
import pickle
import sys
import traceback

# The libraries print, so the replies get a descriptor of their own.
replies = os.fdopen(os.dup(1), "wb")
os.dup2(2, 1)

while True:
    try:
        name, arguments, keywords = pickle.load(sys.stdin.buffer)
    except EOFError:
        break
    try:
        module, _, function = name.rpartition(".")
        reply = pickle.dumps((True, getattr(importlib.import_module(module), function)(*arguments, **keywords)), 4)
    except Exception:
        reply = pickle.dumps((False, traceback.format_exc()), 4)
    replies.write(reply)
    replies.flush()
