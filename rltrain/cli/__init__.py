"""The command line. Commands that do not train must not import torch."""
