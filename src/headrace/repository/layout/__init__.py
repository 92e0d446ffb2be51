"""Reads a repository's files, and says what is wrong with them. It starts nothing.

`reading.read_model` turns a model's folder into a source for each version that is to be loaded.
"""
