"""Reads dependency declarations and lock files, and decides which changes to them need no approval."""
