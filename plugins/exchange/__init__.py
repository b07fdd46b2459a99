"""Models to and from other frameworks."""
