"""Recipes, the objective, and Ray Train with DeepSpeed."""
