from rltrain.environments.unity.messages import DESCRIPTORS, UnityMessage
from scripts.compile_proto import compile_proto

CAPABILITIES = dict.fromkeys(
    UnityMessage().unity_input.initialization.capabilities.DESCRIPTOR.fields_by_name, True
)


def test_the_descriptors_are_those_of_the_proto_file(tmp_path):
    compile_proto(tmp_path / "fresh")
    assert (tmp_path / "fresh").read_bytes() == DESCRIPTORS, "run scripts/compile_proto.py"


def test_unitys_first_message():
    message = UnityMessage.FromString(
        bytes.fromhex(
            "0a0308c801123212300a1041636164656d7953696e676c65746f6e1205312e352e303a05332e302e30"
            "420e0801100118012001280130013801"
        )
    )
    hello = {
        "name": "AcademySingleton",
        "communication_version": "1.5.0",
        "package_version": "3.0.0",
        "capabilities": CAPABILITIES,
    }
    assert message == UnityMessage(header={"status": 200}, unity_output={"initialization": hello})


def test_the_first_reply():
    reply = {
        "communication_version": "1.5.0",
        "package_version": "1.1.0",
        "capabilities": CAPABILITIES,
        "num_areas": 1,
    }
    message = UnityMessage(header={"status": 200}, unity_input={"initialization": reply})
    assert message.SerializeToString().hex() == (
        "0a0308c8011a2212201205312e352e301a05312e312e30220e08011001180120012801300138012801"
    )
