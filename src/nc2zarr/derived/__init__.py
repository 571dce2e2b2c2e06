"""Expressions and their operators."""
