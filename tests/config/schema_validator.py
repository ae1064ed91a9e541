"""A validator of JSON schemas, where the system can load one."""

import sys

import pytest


def validator_of(schema):
    try:
        from jsonschema import Draft7Validator
    except ImportError as error:
        if sys.platform != "win32" or "DLL load failed" not in str(error):
            raise
        pytest.skip("jsonschema's rpds needs bcryptprimitives.dll, which Wine 8 lacks")
    return Draft7Validator(schema)
