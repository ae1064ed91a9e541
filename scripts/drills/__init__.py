"""Drills that put real runs through kills, failing disks, damaged input and millions of steps."""
