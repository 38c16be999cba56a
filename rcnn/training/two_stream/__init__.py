"""Training the two-stream network on windows of the cached maps."""
