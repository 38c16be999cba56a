"""Where a detector fails and how sure its score is. Arrays in, figures out."""
