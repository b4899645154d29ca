"""The hub's database: tables, connections, stored keys, migrations and backups."""
