"""Synthetic calls and other sounds, for training, self-tests and the demo."""
