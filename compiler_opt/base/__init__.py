"""Errors, files, processes and progress, which every other package builds on."""
