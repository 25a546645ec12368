"""Call each function that is pickled on standard input, and pickle its result to standard output."""

import copy
import os
import pickle
import sys

from benchmarks.timing import wait_until_idle


def serve_calls() -> None:
    with os.fdopen(os.dup(sys.stdout.fileno()), "wb") as results:
        # Whatever a peer prints must not mix with the results.
        os.dup2(sys.stderr.fileno(), sys.stdout.fileno())
        while sys.stdin.buffer.peek(1):
            # Unpickled arrays live in byte buffers. The copy gives them NumPy's own allocation, with huge pages.
            result = copy.deepcopy(pickle.load(sys.stdin.buffer))()
            wait_until_idle()
            results.write(pickle.dumps(result))
            results.flush()


if __name__ == "__main__":
    serve_calls()
