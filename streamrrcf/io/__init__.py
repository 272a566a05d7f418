"""One parser for files, standard input and MQTT payloads.

`lines` and `payloads` decode text into records, `schema` assigns each field its role, and `columns`
converts the cells. `records` applies these to one record, and `file_reader` to Arrow columns.
"""
