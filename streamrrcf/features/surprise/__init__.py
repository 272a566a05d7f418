"""The default features: the ways in which a channel can depart from what was expected of it."""
