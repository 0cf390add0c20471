"""Reads the user's arrays, images and recordings as a model's inputs, and saves its outputs."""
