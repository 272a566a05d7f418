"""Incidents: tracking, classification, silence and dismissal."""
