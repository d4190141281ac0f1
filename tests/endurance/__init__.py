"""Trials that take too long for CI. ./dev endure runs them."""
