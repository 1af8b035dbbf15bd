"""Keeping a worker's busy threads from interrupting each other."""

import threading

TURN = threading.Lock()
"""Held for each burst of short calls to NumPy or CUDA, and never across a long wait.

Each such call lets go of the interpreter. If another thread wants it then, both have to be woken,
which takes longer than the call. Bursts that take turns end sooner than bursts that mix.
"""
