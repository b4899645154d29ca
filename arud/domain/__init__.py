"""The domain model that all other packages share. It imports nothing else from arud."""
