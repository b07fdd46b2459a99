"""The built-in stages. They register through the same hooks as any vendor's."""
