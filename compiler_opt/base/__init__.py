"""Errors, files and progress, which every other package builds on."""
