"""Running unattended: a fleet of detectors, its checkpoints, standard input and MQTT."""
