"""Fast and Faster R-CNN: the layers on top of a backbone's maps, and how they train and detect."""
