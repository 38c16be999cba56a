"""The largest inputs that we take. Past them a file is refused before it is decoded."""

MAX_PIXELS = 170_000_000
MAX_XML_BYTES = 16_000_000
MAX_OBJECTS = 20_000  # in one image
