"""A unit's configuration: the settings file, the schedule, and remote tuning."""
