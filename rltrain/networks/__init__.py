"""Encoders, bodies, heads and policies, and their ONNX form."""
