"""Short runs that reach every kind of network, and a device that is as strict as a GPU."""

from functools import partial

import torch
from torch.utils._python_dispatch import TorchDispatchMode

from rltrain.algorithms.build import algorithm_class
from rltrain.capture.captured import Captured
from rltrain.capture.recording import tensors_in
from rltrain.config.registry import REGISTRY
from rltrain.specs import ActionSpec
from tests.rewards.experts import walk_expert
from tests.workflows.runs import Run

aten = torch.ops.aten

SENSORS = {"vectors": 2, "goal": True, "images": 1, "entity_lists": 1}
HYPER = {  # each for the trainers that have it
    "batch_size": 6,
    "buffer_size": 6,
    "buffer_init_steps": 6,
    "normalize_rewards": True,
    "num_epoch": 1,
    "policy_delay": 1,
    "replay_ratio": 1,
    "refresh_steps": 10,
}


def short_run(folder, trainer, sensors=SENSORS, signals=(), interval=1000, **torch_settings):
    """A group of two, with memory and cloning, for the few steps in which all of it is updated."""
    hyper = HYPER | {"steps_per_update": interval, "reward_signal_steps_per_update": interval}
    hybrid = algorithm_class(trainer).suits(ActionSpec(1, (2,)))
    task = {"continuous": int(hybrid), "branches": 1, **sensors}
    demo = {"demo_path": walk_expert(folder / "expert.demo", episodes=2, **task)}
    network = {"hidden_units": 8, "num_layers": 2, "normalize": True}
    memory = None if trainer == "maddpg" else {"memory_size": 4, "sequence_length": 2}
    extras = {"gail": demo | {"use_actions": True, "use_vail": True}}
    run = Run(folder, env="builtin:group", **task)
    run.config["env_settings"]["num_workers"] = 0
    run.config["torch_settings"] = torch_settings
    run.config["behaviors"]["A"] = {
        "trainer_type": trainer,
        "hyperparameters": {
            k: v for k, v in hyper.items() if hasattr(REGISTRY[trainer].settings, k)
        },
        "network_settings": network | {"memory": memory},
        "reward_signals": {"extrinsic": {}}
        | {name: {"network_settings": network, **extras.get(name, {})} for name in signals},
        "behavioral_cloning": demo | {"num_epoch": 1, "samples_per_update": 6},
        "time_horizon": 2,
        "max_steps": 10,
    }
    return run


def surround_captured(monkeypatch, around):
    """Each function that is captured from now on runs as `around(function, *arguments)`."""
    build = Captured.__init__

    def surround(self, function, *others):
        build(self, partial(around, function), *others)

    monkeypatch.setattr(Captured, "__init__", surround)


def zeros_on(device, nest):
    if isinstance(nest, list | tuple):
        return type(nest)(zeros_on(device, each) for each in nest)
    if not isinstance(nest, torch.Tensor):
        return nest
    return torch.zeros(nest.shape, dtype=nest.dtype, device=device)


class Misplaced(BaseException):
    """No `except Exception` of the product's may swallow it."""


class Mode(TorchDispatchMode):
    @classmethod
    def _should_skip_dynamo(cls):
        return False  # the default imports torch's compiler, which takes seconds


class StrictMeta(Mode):
    """Holds `meta` to CUDA's rules, which torch checks there for only some operations.

    It has no numbers, so arrays that are read from it are zeros, and single numbers are 2,
    the size of a team.
    """

    def __init__(self):
        super().__init__()
        self.capturing = False  # a CUDA graph can hold no copy to or from the host

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        kwargs = kwargs or {}
        operands = tensors_in([args, *kwargs.values()])
        here = [each for each in operands if each.is_meta]
        host = [each for each in operands if not each.is_meta]
        target = kwargs.get("device")
        reads = func is aten._local_scalar_dense.default and here
        moves = func is aten._to_copy.default and target not in (None, args[0].device)
        copies = func is aten.copy_.default and here and host
        if self.capturing and (reads or moves or copies):
            raise Misplaced(f"{func} crosses to or from the host in a captured function")
        if reads:
            return torch.full((), 2, dtype=args[0].dtype).item()
        if moves and here:
            return torch.zeros(args[0].shape, dtype=kwargs.get("dtype", args[0].dtype))
        if copies:
            return args[0]
        # CUDA takes a host tensor without axes as a number, which a graph would freeze.
        if here and any(each.ndim or self.capturing for each in host):
            raise Misplaced(f"{func} mixes devices")
        if func.is_view or target or not here:
            return func(*args, **kwargs)
        # Many of meta's own kernels are slow Python, so the CPU's work out the shapes.
        result = zeros_on("meta", func(*zeros_on("cpu", args), **kwargs))
        return args[0] if func._schema.is_mutable and result is not None else result
