"""Provisions a new unit: its configuration file, its broker credentials and its checklist."""
