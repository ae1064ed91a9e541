"""The classes of `messages.proto`, built from its compiled descriptors."""

from importlib.resources import files
from typing import Any, TypeAlias

from google.protobuf import descriptor_pb2, message_factory

Message: TypeAlias = Any  # the classes exist only at run time

GO_ON, CLOSING = 200, 400  # statuses in a header
PNG = 1  # a compression type
GOAL = 1  # an observation type
PLAIN, SPATIAL, VARIABLE_LENGTH = 1, 2, 4  # dimension properties

DESCRIPTORS = files(__package__).joinpath("messages.binpb").read_bytes()
_classes = message_factory.GetMessages(
    descriptor_pb2.FileDescriptorSet.FromString(DESCRIPTORS).file
)

UnityMessage: Any = _classes["rltrain.unity.UnityMessage"]
BrainParameters: Any = _classes["rltrain.unity.BrainParameters"]
AgentInfo: Any = _classes["rltrain.unity.AgentInfo"]
Observation: Any = _classes["rltrain.unity.Observation"]
Floats: Any = _classes["rltrain.unity.Floats"]
DemonstrationMeta: Any = _classes["rltrain.unity.DemonstrationMeta"]
AgentInfoActionPair: Any = _classes["rltrain.unity.AgentInfoActionPair"]
