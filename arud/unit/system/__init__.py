"""Interfaces to the host: the board, the clock, systemd and the control socket."""
