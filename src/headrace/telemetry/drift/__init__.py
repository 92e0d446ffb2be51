"""Whether what a model takes and gives is still distributed as it was."""
