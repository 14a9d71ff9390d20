"""JOINED: describe this package."""
