"""The shipped models and their cards. This directory is installed as the package `arud_models`."""
