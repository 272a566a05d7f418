"""The MQTT connection, subscription and publisher."""
