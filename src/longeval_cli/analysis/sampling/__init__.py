"""Judging a sample of what runs retrieve, and estimating their scores from it."""
