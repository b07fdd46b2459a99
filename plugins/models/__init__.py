"""The bundled tissue models, one folder each."""
