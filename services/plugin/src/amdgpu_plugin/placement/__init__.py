"""Chooses which free devices a container should get. Pure functions throughout."""
