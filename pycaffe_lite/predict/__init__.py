"""Predicting with trained nets, and scoring, fusing and drawing the results."""
