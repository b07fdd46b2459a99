"""The settings file. config/slidelane.toml explains each key."""
