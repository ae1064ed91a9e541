"""A policy as the ONNX model that Unity runs.

The graph is built by hand, at opset 9, in the forms that ML-Agents' own models have: Unity's
engines know more operators than these, but not every use of them.
"""
