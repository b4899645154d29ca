"""Labelled audio for training and evaluation: the public corpus, and a user's own data."""
