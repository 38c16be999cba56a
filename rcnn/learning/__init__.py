"""Gradient descent: one loop, and the samplers and losses that every detector gives it."""
