"""The MQTT messages that units, the hub and subscribers exchange, and the broker connection."""
