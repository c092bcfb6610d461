"""The function of the stored `spawntree map`. BLOCK_AT names the task that never returns."""

import os
import signal


def square(task):
    if task == os.environ.get("BLOCK_AT"):
        signal.pause()
    return {"square": int(task) ** 2, "is_first_run": "BLOCK_AT" in os.environ}
