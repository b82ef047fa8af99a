"""Pipelines, their loader and runner, the ways in and out, and the `lggs` command."""
