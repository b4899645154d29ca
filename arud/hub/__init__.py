"""The hub: the server that collects, counts and presents the records of units and files."""
