"""The order of the stages: configuration, state, the step kernel and its Python driver."""
