"""Making tissue models, with the very stages that inference uses."""
