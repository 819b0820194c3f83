"""Runs `harness import --follow` in this process."""

import time
from types import SimpleNamespace
from unittest.mock import patch

from harness.cli import import_
from tests.command_line import harness_json


def follow(steps, *arguments):
    """Advances the generator `steps` in place of each pause, and presses Ctrl-C at its end."""

    def pause(seconds):
        if next(steps, "ended") == "ended":
            raise KeyboardInterrupt

    with patch.object(import_, "time", SimpleNamespace(sleep=pause, monotonic=time.monotonic)):
        return harness_json("import", *arguments, "--follow")
