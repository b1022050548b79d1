"""Detectors, generative models and classifiers. Usable on their own: nothing here knows of Redis or HTTP."""
