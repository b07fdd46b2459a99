"""Slides: grouping, levels, pixels and other formats."""
