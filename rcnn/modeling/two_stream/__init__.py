"""The network of `fast` and `faster`, on two streams of frozen features.

A transformer's semantic map knows what an object is, but its cells are coarse and costly. A small
convolutional network's fine maps know where the edges are, at a cost that is linear in the pixels.
"""
