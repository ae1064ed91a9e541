"""The one loop."""

import threading
import time

from rltrain.training.supervisor import Supervisor


def run_loop(supervisor: Supervisor, stop: threading.Event) -> str:
    """Train until every behaviour is finished or a stop is requested, and say which."""
    environment, trainers = supervisor.environment, supervisor.trainers
    seconds, clock = supervisor.recorder.phases, time.perf_counter
    supervisor.begin()
    while not (outcome := supervisor.outcome()) and not stop.is_set():
        began = clock()
        news = environment.poll()
        polled = clock()
        supervisor.take_in(news)
        actions = [trainers[steps.behavior].act(steps) for steps in news.steps]
        supervisor.memory.check(trainers.values())
        acted = clock()
        environment.send(actions)
        sent = clock()
        for trainer in trainers.values():
            if trainer.learning:
                trainer.learn()
        learned = clock()
        supervisor.review()
        reviewed = clock()
        supervisor.record()

        seconds["environment"] += polled - began + sent - acted
        seconds["acting"] += acted - polled
        seconds["learning"] += learned - sent
        seconds["evaluating"] += reviewed - learned
        seconds["recording"] += clock() - reviewed
    return outcome or "interrupted"
