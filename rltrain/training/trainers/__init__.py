"""The trainer of one behaviour, in its several kinds, and the parts that it is made of."""
