"""Checks whether items can be answered without their story."""
