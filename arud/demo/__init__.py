"""The demo: synthetic nights through a real unit, a real broker and the hub."""
