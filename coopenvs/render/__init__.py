"""Renderers, with one module per task."""
