"""Classifiers, which give verdicts on queries, sessions, results, interactions and documents."""
