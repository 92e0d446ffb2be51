"""Whether time and memory grow faster than the work, from a usual size to ten times it."""
