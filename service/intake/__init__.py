"""How slides come in: the listener's process, and pulls from a PACS."""
