"""Draws values and tables for the terminal, Markdown and CSV."""
