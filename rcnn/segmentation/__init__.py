"""Semantic segmentation by classifying regions (R-CNN, section 5).

A label is 0 for the background and a class's number, from 1, otherwise.
"""
