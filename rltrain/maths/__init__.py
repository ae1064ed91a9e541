"""Pure functions. Shapes: T time, B batch, A action size, S reward signals."""
