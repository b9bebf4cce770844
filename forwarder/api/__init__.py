"""One description of the driver API: the headers, and an overlay for what C cannot say."""
