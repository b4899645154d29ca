"""Authentication, authorization and protection against cross-site request forgery."""
