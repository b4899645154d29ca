"""The audio that a unit stores: clips around calls, and an optional continuous archive."""
