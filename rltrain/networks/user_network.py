"""A user's own torch module, as the encoder of a sensor or as a network's hidden layers."""

import torch
from torch import Tensor, nn

from rltrain.config.named_code import FAILURES, brief_failure, create
from rltrain.config.references import Reference
from rltrain.errors import UsageError

TRIAL_ROWS = 7  # a number that is unlikely to be the size of another axis


class UserNetwork(nn.Module):
    """Maps [B, *shape] to [B, size]. It is tried out as it is made, which gives its `size`.

    The user's class gets `argument`: the sensor's shape, or the number of inputs of a body.
    """

    def __init__(self, reference: Reference, shape: tuple[int, ...], argument: object) -> None:
        super().__init__()
        self.reference, self.shape, label = reference, shape, reference.label
        if not isinstance(module := create(reference, argument), nn.Module):
            raise UsageError(f"{label} gives a {type(module).__name__}, not a torch.nn.Module.")
        trial, given = torch.zeros(TRIAL_ROWS, *shape), f"a batch of shape {[TRIAL_ROWS, *shape]}"
        self.module = _moved(module, trial.device)
        try:
            with torch.no_grad():
                result = module.eval()(trial)
        except FAILURES as error:
            raise UsageError(brief_failure(f"{label}, given {given},", error)) from error
        found = list(result.shape) if isinstance(result, Tensor) else type(result).__name__
        if not (len(found) == 2 and found[0] == TRIAL_ROWS and found[1]):
            raise UsageError(
                f"{label} turns {given} into {found}, but must give a tensor of shape "
                f"[{TRIAL_ROWS}, features]. Flatten its result."
            )
        if not all(weight.requires_grad for weight in module.parameters()):
            raise UsageError(f"{label} has frozen parameters. Register those as buffers instead.")
        self.size = int(found[1])
        module.train()

    def forward(self, x: Tensor) -> Tensor:
        return self.module(x)


def _moved(module: nn.Module, device: torch.device) -> nn.Module:
    """Move all of a module's tensors: `torch.Tensor` and `from_numpy` ignore the default device.

    Those that are plain attributes become buffers that are not saved, so that they move with it.
    """
    for part in module.modules():
        plain = {name: each for name, each in vars(part).items() if isinstance(each, Tensor)}
        for name, tensor in plain.items():
            if not tensor.requires_grad:  # one that does is made anew at each call, by weight norm
                delattr(part, name)
                part.register_buffer(name, tensor, persistent=False)
    return module.to(device)
