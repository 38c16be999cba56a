"""The batch jobs and their cache.

Deciding what is fresh must stay quick, so these modules import numpy, torch and the like only
inside the functions that compute.
"""
