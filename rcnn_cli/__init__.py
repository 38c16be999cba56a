"""The `rcnn` command: options, recipes and terminal output."""
