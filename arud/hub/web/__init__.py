"""The hub's HTTP API and its server-rendered pages, which load no external resources."""
