"""Searches the settings of a distillation, with Optuna. Only `optimizer` imports it."""
