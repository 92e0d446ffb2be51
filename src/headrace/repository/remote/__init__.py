"""Repositories in object storage, mirrored to local folders that the rest reads like any other."""
