"""The live units that report to the hub: their state, alerts, history, tuning and commands."""
