"""The river estimators."""
