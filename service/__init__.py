"""Command line, settings, spool, jobs and worker. Wires the rest together."""
