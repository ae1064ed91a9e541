"""An environment that prints at every step, and configures root logging as dm_control does."""

import logging
import sys

import gymnasium

from tests.workflows.scripted_tasks import Probe

logging.basicConfig(level=logging.INFO)


class Printing(Probe):
    def step(self, action):
        print("学 \udc80", flush=True)
        print("a remark", file=sys.stderr)
        return super().step(action)


gymnasium.register("Printing-v0", Printing)
