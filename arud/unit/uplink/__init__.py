"""Publishes a unit's messages and clips to the broker, and handles the hub's commands."""
