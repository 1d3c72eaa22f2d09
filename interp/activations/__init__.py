"""Capture, and the store on disk."""
