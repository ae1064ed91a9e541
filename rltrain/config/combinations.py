"""Settings that are fine alone, and cannot work or will surprise together."""

from collections.abc import Sequence

from rltrain.config.behavior import BehaviorSettings
from rltrain.config.environment_kinds import kind_of
from rltrain.config.findings import Findings, suggest
from rltrain.config.hyperparameters import ReplaySettings
from rltrain.config.names import check_folder_name
from rltrain.config.nodes import Node
from rltrain.config.parameters import ParameterSettings
from rltrain.config.registry import DEFAULT_TRAINER
from rltrain.config.settings import RunSettings


def check_combinations(settings: RunSettings, root: Node, findings: Findings) -> None:
    _check_names(root.at("behaviors"), findings)
    entries = [(root.at("default_settings"), settings.default_settings)]
    entries += [(root.at("behaviors", name), each) for name, each in settings.behaviors.items()]
    for node, behavior in entries:
        if behavior:
            _check_behavior(behavior, node, findings)
            _check_workers(behavior, settings, node, findings)
            env = settings.env_settings.env
            for path, cause in behavior.hyperparameters.conflicts(behavior, env):
                findings.error(node.at(*path.split(".")), cause)
    _check_self_play(entries, findings)
    if not kind_of(settings.env_settings.env).has_spaces and settings.env_settings.env:
        wrapped = [root.at("env_settings"), *(node.at("evaluation") for node, _ in entries)]
        for node in (each.at("wrappers") for each in wrapped if each.at("wrappers").items):
            findings.error(node, "only a Gymnasium or PettingZoo environment can be wrapped")
    for name, parameter in settings.environment_parameters.items():
        _check_lessons(parameter, root.at("environment_parameters", name), settings, root, findings)
    if settings.torch_settings.mixed_precision and settings.torch_settings.dtype != "float32":
        cause = "cannot be used with dtype float64; delete one of them"
        findings.error(root.at("torch_settings", "mixed_precision"), cause)


def _check_names(behaviors: Node, findings: Findings) -> None:
    folders: dict[str, str] = {}
    for name, node in behaviors.entries.items():
        if reason := check_folder_name(name):
            findings.error(node, reason)
        elif (other := folders.setdefault(name.lower(), name)) != name:
            findings.error(node, f"would share a folder with {other} on Windows and macOS")
        elif name == "default":
            findings.warn(node, "is an ordinary behaviour; for a fallback, use default_settings")


def _check_behavior(behavior: BehaviorSettings, node: Node, findings: Findings) -> None:
    batch, buffer = behavior.hyperparameters.batch_size, behavior.hyperparameters.buffer_size
    batch_node = node.at("hyperparameters", "batch_size")
    buffer_node = node.at("hyperparameters", "buffer_size")
    length_node = node.at("network_settings", "memory", "sequence_length")
    if not findings.blames(node.at("trainer_type"), node.at("hyperparameters"), batch_node):
        memory = behavior.network_settings.memory
        if memory and memory.sequence_length > batch and not findings.blames(length_node):
            findings.error(
                length_node,
                f"{memory.sequence_length} is above batch_size, {batch}; "
                "a batch must hold at least one sequence",
            )
        if batch > buffer and not findings.blames(buffer_node):
            excess = f"{batch} is above buffer_size, {buffer}"
            if behavior.hyperparameters.replays:
                findings.error(batch_node, f"{excess}, so no batch could ever be drawn")
            else:
                findings.warn(batch_node, f"{excess}, so each batch is the whole buffer")

    hyper = behavior.hyperparameters
    if isinstance(hyper, ReplaySettings) and hyper.hindsight and hyper.n_step > 1:
        cause = "sums the rewards of steps that were taken for another goal; with hindsight, use 1"
        findings.warn(node.at("hyperparameters", "n_step"), cause)

    network, critic = behavior.network_settings, behavior.network_settings.critic_settings
    if network.shared_encoder and not hyper.can_share_encoder:
        cause = f"{behavior.trainer_type} cannot share an encoder; delete this key"
        findings.error(node.at("network_settings", "shared_encoder"), cause)
    if network.image_size and hyper.sees_other_behaviors:
        cause = f"{behavior.trainer_type}'s critics read images whole; delete this key"
        findings.error(node.at("network_settings", "image_size"), cause)
    if network.sparse_features and not network.normalize:
        cause = "has no effect without `normalize: true`"
        findings.warn(node.at("network_settings", "sparse_features"), cause)
    if critic.num_layers is not None and isinstance(
        critic.hidden_units or network.hidden_units, tuple
    ):
        cause = "has no effect beside a list of hidden_units; give the critics a list of their own"
        findings.warn(node.at("network_settings", "critic_settings", "num_layers"), cause)

    if not (behavior.self_play or node.get("self_play")):
        cause = "there is no rating without self_play"
        if behavior.stop and behavior.stop.elo is not None:
            findings.error(node.at("stop", "elo"), cause)
        if behavior.evaluation and behavior.evaluation.measure == "elo":
            findings.error(node.at("evaluation", "measure"), cause)

    if behavior.even_checkpoints:
        interval = node.get("checkpoint_interval")
        if behavior.keep_checkpoints <= 0:
            findings.error(node.at("even_checkpoints"), "needs keep_checkpoints of at least 1")
        elif interval and interval.value != behavior.checkpoint_interval:
            findings.warn(interval, f"even_checkpoints makes it {behavior.checkpoint_interval}")

    patient = behavior.stop and behavior.stop.patience
    if patient and not behavior.effective_evaluation and not node.get("evaluation"):
        findings.error(node.at("stop", "patience"), "counts evaluations; add `evaluation: {}`")


def _check_self_play(
    entries: Sequence[tuple[Node, BehaviorSettings | None]], findings: Findings
) -> None:
    blocks = [(node.at("self_play"), x.self_play) for node, x in entries if x and x.self_play]
    for node, block in blocks:
        if block.simultaneous:
            if block.opponents and not block.meets_opponents:
                cause = "leaves no games for `opponents`; lower it"
                findings.error(node.at("play_against_latest_model_ratio"), cause)
        elif block.opponents or block.zero_sum:
            key = "opponents" if block.opponents else "zero_sum"
            findings.error(node.at(key), "needs `simultaneous: true`")
        elif any(other.simultaneous for _, other in blocks):
            cause = "takes turns, but another behaviour's does not; add `simultaneous: true`"
            findings.error(node, cause)


def _check_workers(
    behavior: BehaviorSettings, settings: RunSettings, node: Node, findings: Findings
) -> None:
    hyper, env, name = behavior.hyperparameters, settings.env_settings, behavior.trainer_type
    has_workers = any(
        each.hyperparameters.has_workers(env.num_workers) for each in settings.entries
    )
    if not hyper.tolerates_lag:
        cause = f"{name} learns only from what its present weights have played"
        if env.cluster:
            fix = f"on a cluster, use {DEFAULT_TRAINER} or a trainer with a replay buffer"
            findings.error(node.at("trainer_type"), f"{cause}; {fix}")
        elif has_workers and not hyper.asynchronous:
            findings.error(node.at("trainer_type"), f"{cause}, and another behaviour has workers")
        elif behavior.threaded:
            findings.warn(node.at("threaded"), f"has no effect: {cause}")
    shares_weights = hyper.asynchronous and hyper.has_workers(env.num_workers) and not env.cluster
    if shares_weights and behavior.behavioral_cloning:
        cause = "cannot move weights that asynchronous workers share"
        fix = "set env_settings.num_workers to 0"
        findings.error(node.at("behavioral_cloning"), f"{cause}; {fix}")


def _check_lessons(
    parameter: ParameterSettings, node: Node, settings: RunSettings, root: Node, findings: Findings
) -> None:
    written = node.at("curriculum").items  # none, if the parameter is a bare number or sampler
    names = root.at("behaviors").entries
    for lesson, lesson_node in zip(parameter.curriculum[:-1], written, strict=False):
        criteria, place = lesson.completion_criteria, lesson_node.at("completion_criteria")
        if place.value is None:
            findings.error(lesson_node, "every lesson but the last needs completion_criteria")
        elif criteria:
            if criteria.measure == "progress" and not 0 <= criteria.threshold <= 1:
                cause = f"progress runs from 0 to 1, so {criteria.threshold} cannot be a threshold"
                findings.error(place.at("threshold"), cause)
            watched = settings.behaviors.get(criteria.behavior, settings.default_settings)
            refused = findings.blames(root.at("behaviors", criteria.behavior, "self_play"))
            if criteria.measure == "elo" and watched and not (watched.self_play or refused):
                findings.error(place.at("measure"), f"{criteria.behavior} has no self_play")
            if criteria.behavior not in names and not root.get("default_settings"):
                cause = f"no behaviour is named {criteria.behavior}, so the lesson would never end"
                hint = suggest(criteria.behavior, names)
                findings.error(place.at("behavior"), f"{cause}; {hint}")
