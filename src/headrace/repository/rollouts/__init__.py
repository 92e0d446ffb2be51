"""Bringing a new version in beside the one that serves, and taking it out if it does badly."""
