"""The settings of a network."""

# ruff: noqa: RUF009 (`setting` returns an attrs field)

from collections.abc import Mapping
from typing import Literal, Self

from attrs import Factory, asdict, evolve, frozen

from rltrain.config.fields import setting
from rltrain.config.references import Reference, check_presets

VisualEncoder = Literal["simple", "nature_cnn", "resnet", "match3", "fully_connected", "compact"]
Activation = Literal["swish", "relu", "tanh", "elu", "gelu"]
Widths = int | tuple[int, ...]
Role = Literal["actor", "critic", "reward"]  # of a network


def _check_even(size: int) -> str | None:
    return f"must be even, not {size}: half is hidden state, half cell state" if size % 2 else None


@frozen(kw_only=True)
class MemorySettings:
    """An LSTM after the body. Any map, `{}` too, turns it on."""

    sequence_length: int = setting(
        64,
        "How many steps in a row are trained on together; at most `batch_size`. Raise it if the "
        "agent must remember for longer.",
        minimum=1,
    )
    memory_size: int = setting(
        128,
        "How many numbers the agent remembers. It must be even.",
        minimum=2,
        check=_check_even,
        structural="shapes",
    )
    previous_action: bool = setting(
        False, "The networks also observe the agent's previous action.", structural="shapes"
    )
    skip_connection: bool = setting(
        False,
        "Actions also depend directly on what the agent observes, not only on its memory. Adding "
        "memory to a trained agent sets this.",
        structural="shapes",
    )


MOST_LAYERS = 100


def _check_depth(widths: Widths) -> str | None:
    if isinstance(widths, int) or 1 <= len(widths) <= MOST_LAYERS:
        return None
    return f"must list between 1 and {MOST_LAYERS} widths, one for each layer"


@frozen(kw_only=True)
class CriticSettings:
    """How the critics differ from the actor. They always share its `normalize` and `memory`."""

    hidden_units: Widths | None = setting(
        None,
        "Width of each hidden layer. In this table, null means the same as for the policy.",
        minimum=1,
        check=_check_depth,
        structural="shapes",
    )
    num_layers: int | None = setting(
        None, "Number of hidden layers.", minimum=0, maximum=MOST_LAYERS, structural="shapes"
    )
    activation: Activation | None = setting(
        None, "The function after each hidden layer.", structural=True
    )
    layer_norm: bool | None = setting(
        None, "Normalise each hidden layer before its activation.", structural="shapes"
    )
    vis_encode_type: VisualEncoder | None = setting(
        None, "The layers that read images and grids.", structural="shapes"
    )
    goal_conditioning_type: Literal["hyper", "none"] | None = setting(
        None, "How goal observations are read.", structural="shapes"
    )


@frozen(kw_only=True)
class NetworkSettings:
    """The shape of a network."""

    normalize: bool = setting(
        False,
        "Rescale vector observations to a similar size. Turn it on if they reach far beyond -1 "
        "to 1.",
        structural="shapes",
    )
    sparse_features: bool = setting(
        False,
        "With `normalize`, keep a value that mostly rests at 0 or 1, such as a contact force or a "
        "ray, from drowning the others when it moves.",
        structural="shapes",
    )
    hidden_units: Widths = setting(
        128,
        "Width of each hidden layer. A list has one for each, and overrules `num_layers`.",
        minimum=1,
        check=_check_depth,
        structural="shapes",
    )
    num_layers: int = setting(
        2, "Number of hidden layers.", minimum=0, maximum=MOST_LAYERS, structural="shapes"
    )
    activation: Activation = setting(
        "swish", "The function after each hidden layer.", structural=True
    )
    layer_norm: bool = setting(
        False, "Normalise each hidden layer before its activation.", structural="shapes"
    )
    vis_encode_type: VisualEncoder = setting(
        "simple", "The layers that read images and grids.", structural="shapes"
    )
    image_size: int | None = setting(
        None,
        "Images are averaged down, by a whole factor, until neither side is longer than this.",
        minimum=1,
        structural=True,
    )
    shared_encoder: bool = setting(
        False,
        "The policy and its critics read each image through one encoder, which is quicker.",
        structural="shapes",
    )
    memory: MemorySettings | None = setting(
        None, "Lets the agent remember earlier steps. `{}` turns it on.", structural="shapes"
    )
    goal_conditioning_type: Literal["hyper", "none"] = setting(
        "hyper",
        "`hyper` lets goal observations set the weights of a layer. `none` reads them like any "
        "others.",
        structural="shapes",
    )
    encoders: Mapping[str, Reference] = setting(
        Factory(dict),
        "Torch modules of your own that read sensors, as a map from the sensor's name to a "
        "dotted name.",
        check=lambda encoders: check_presets(encoders.values()),
        structural=True,
    )
    body: Reference | None = setting(
        None,
        "A torch module of your own, in place of the hidden layers.",
        check=lambda body: check_presets([body]),
        structural=True,
    )
    critic_only: tuple[str, ...] = setting(
        (), "Names of the sensors that critics see, and the policy does not.", structural=True
    )
    deterministic: bool = setting(False, "Take the likeliest action in place of sampling.")
    critic_settings: CriticSettings = setting(
        Factory(CriticSettings),
        "How the critics, which estimate future rewards during training, differ from the policy.",
    )

    @property
    def widths(self) -> tuple[int, ...]:
        """Of the hidden layers. As in ML-Agents, there is always at least one."""
        if isinstance(self.hidden_units, tuple):
            return self.hidden_units
        return (self.hidden_units,) * max(1, self.num_layers)

    def for_role(self, role: Role) -> Self:
        """The settings of a network in this role. A reward model scores single steps."""
        if role == "critic":
            own = asdict(self.critic_settings, recurse=False, filter=lambda _, x: x is not None)
            own.setdefault("num_layers", len(self.widths))
            return evolve(self, **own, critic_only=())
        return evolve(self, memory=None) if role == "reward" else self
