"""Unity, as the Editor or as builds, over the protocol of ML-Agents."""
