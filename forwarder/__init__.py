"""The client, and the description of the driver API that it is generated from."""
