"""Network architectures, and the ways to run them."""
