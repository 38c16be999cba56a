"""The stages of a run that segments. They follow `propose` and `extract` as a detector's do."""
