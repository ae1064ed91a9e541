"""Where experience is stored, and how it is sampled."""
