"""The field unit: a daemon that records, detects calls, stores them and publishes them."""
