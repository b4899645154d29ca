"""Ingestion of MQTT messages, units' journals and results directories into the database."""
