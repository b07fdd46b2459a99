"""How good a model is, on cases that it did not see."""
