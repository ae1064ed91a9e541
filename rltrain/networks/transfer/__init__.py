"""Carrying trained networks into a changed scene: OpenAI Five's surgery (arXiv 1912.06680)."""
