"""User accounts, roles, passwords, sessions and the rate limit on failed logins."""
