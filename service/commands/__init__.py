"""What each command does. `cli.py` imports them on demand, so that `--help` is quick."""
