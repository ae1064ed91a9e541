"""Checkpoints laid out as ML-Agents 1.1.0 lays them out, and what its networks compute."""

import json

import torch
from torch import nn


def group(**children):
    return nn.ModuleDict(children)


def swished(*layers):
    return nn.Sequential(*(part for layer in layers for part in (layer, nn.SiLU())))


def norm(x):
    return nn.functional.layer_norm(x, x.shape[-1:])


class Vector(nn.Module):
    def __init__(self, size, normalize):
        super().__init__()
        self.size, self.normalizer = size, nn.Module() if normalize else None
        if normalize:
            self.normalizer.register_buffer("normalization_steps", torch.tensor(50))
            self.normalizer.register_buffer("running_mean", torch.randn(size))
            self.normalizer.register_buffer("running_variance", 10 + 50 * torch.rand(size))

    def forward(self, x):
        if self.normalizer is None:
            return x
        mean, squares = self.normalizer.running_mean, self.normalizer.running_variance
        return ((x - mean) / (squares / 50).sqrt()).clamp(-5, 5)


class Image(nn.Module):
    """The `simple` encoder, for 20 by 20."""

    size = 8

    def __init__(self, channels):
        super().__init__()
        first, second = nn.Conv2d(channels, 16, 8, 4), nn.Conv2d(16, 32, 4, 2)
        self.conv_layers = nn.Sequential(first, nn.LeakyReLU(), second, nn.LeakyReLU())
        self.dense = nn.Sequential(nn.Linear(32, self.size), nn.LeakyReLU())

    def forward(self, x):
        return self.dense(self.conv_layers(x).flatten(1))


class Entities(nn.Module):
    size = 0

    def __init__(self, features):
        super().__init__()
        self.self_ent_encoder = group(seq_layers=swished(nn.Linear(128 + features, 128)))

    def forward(self, own, entities):
        beside = own[:, None].expand(-1, entities.shape[1], -1)
        return self.self_ent_encoder.seq_layers(torch.cat([beside, entities], 2))


class Hyper(nn.Module):
    def __init__(self, goal_size):
        super().__init__()
        layers = swished(nn.Linear(goal_size, 8), nn.Linear(8, 8))
        self.hypernet = layers.extend(
            [nn.LayerNorm(8, elementwise_affine=False), nn.Linear(8, 8 * 8)]
        )
        self.bias = nn.Parameter(torch.randn(8))

    def forward(self, x, goal):
        return torch.einsum("bi,bio->bo", x, self.hypernet(goal).view(-1, 8, 8)) + self.bias


class Body(nn.Module):
    """Two layers of 8. It takes at most one goal, and one entity list without padding."""

    def __init__(self, shapes, normalize=False, goal=None, memory_size=0):
        super().__init__()
        kinds = {1: lambda size: Vector(size, normalize), 2: lambda _, size: Entities(size)}
        kinds[3] = lambda channels, *_: Image(channels)
        self.goal, self.size = goal, memory_size // 2 or 8
        self.processors = nn.ModuleList(kinds[len(shape)](*shape) for shape in shapes)
        self.observation_encoder = encoder = group(processors=self.processors)
        size = sum(each.size for each in self.processors)
        if any(len(shape) == 2 for shape in shapes):
            encoder["rsa"] = group(
                **{f"fc_{name}": nn.Linear(128, 128) for name in ("q", "k", "v", "out")}
            )
            encoder["x_self_encoder"] = group(seq_layers=swished(nn.Linear(size, 128)))
            size += 128
        if goal is None:
            self._body_endoder = group(seq_layers=swished(nn.Linear(size, 8), nn.Linear(8, 8)))
        else:
            hyper = Hyper(self.processors[goal].size)
            self._body_endoder = group(layers=swished(nn.Linear(size, 8), hyper))
        self.lstm = group(lstm=nn.LSTM(8, self.size)) if memory_size else None

    def forward(self, observations, memory):
        sensors = list(zip(self.processors, observations, strict=True))
        x = torch.cat([sensor(each) for sensor, each in sensors if each.dim() != 3], 1)
        for sensor, entities in (pair for pair in sensors if pair[1].dim() == 3):
            rsa, own = self.observation_encoder.rsa, self.observation_encoder.x_self_encoder
            rows = norm(sensor(own.seq_layers(x), entities))
            heads = (rsa[f"fc_{name}"](rows).chunk(4, -1) for name in "qkv")
            attend = nn.functional.scaled_dot_product_attention
            heard = [attend(*each, scale=128**-0.5) for each in zip(*heads, strict=True)]
            x = torch.cat([x, norm(rows + rsa.fc_out(torch.cat(heard, -1))).mean(1)], 1)
        if self.goal is None:
            x = self._body_endoder.seq_layers(x)
        else:
            layers, goal = self._body_endoder.layers, self.processors[self.goal]
            x = layers[3](layers[2](layers[:2](x), goal(observations[self.goal])))
        if self.lstm is None:
            return x, memory
        x, state = self.lstm.lstm(x[None], memory[None].chunk(2, -1))
        return x[0], torch.cat(state, -1)[0]


class Learner:
    def __init__(self, shapes=((1,),), continuous=1, branches=(), signals=("extrinsic",), **body):
        torch.manual_seed(0)
        self.body, self.critic_body = Body(shapes, **body), Body(shapes, **body)
        for ours, theirs in zip(self.critic_body.buffers(), self.body.buffers(), strict=True):
            ours.copy_(theirs)  # the two normalisers see the same data
        size, action_model = self.body.size, group()
        if continuous:
            self.gaussian = action_model["_continuous_distribution"] = nn.Module()
            self.gaussian.mu = nn.Linear(size, continuous)
            self.gaussian.log_sigma = nn.Parameter(torch.randn(1, continuous))
        self.branches = nn.ModuleList(nn.Linear(size, each) for each in branches)
        action_model["_discrete_distribution"] = group(branches=self.branches)
        self.actor = group(network_body=self.body, action_model=action_model)
        self.actor.register_buffer("continuous_act_size_vector", torch.Tensor([continuous]))
        self.actor.register_buffer("discrete_act_size_vector", torch.Tensor([branches]))
        self.heads = group(**{signal: nn.Linear(size, 1) for signal in signals})

    def save(self, run, behavior="A", steps=1234, lessons=(), optimizer="value_optimizer"):
        """Write the behaviour's part of a run's folder, and return its checkpoint's path."""
        critic = group(network_body=self.critic_body, value_heads=group(value_heads=self.heads))
        content = {
            "Policy": self.actor.state_dict(),
            "global_step": {"_GlobalSteps__global_step": torch.tensor([steps])},
            f"Optimizer:{optimizer}": torch.optim.Adam(self.actor.parameters()).state_dict(),
            "Optimizer:critic": critic.state_dict(),
        }
        status = {name: {"lesson_num": number} for name, number in dict(lessons).items()}
        texts = {
            "run_logs/training_status.json": json.dumps(status | {"metadata": {}}),
            "run_logs/timers.json": "their timers",
            "configuration.yaml": "their settings",
            f"{behavior}.onnx": "their model",
            f"{behavior}/{behavior}-{steps}.onnx": "their model",
            f"{behavior}/events.out.tfevents.1.old": "",
        }
        for name, text in texts.items():
            (run / name).parent.mkdir(parents=True, exist_ok=True)
            (run / name).write_text(text)
        for name in (f"{behavior}-{steps}.pt", "checkpoint.pt"):
            torch.save(content, run / behavior / name)
        return run / behavior / "checkpoint.pt"
