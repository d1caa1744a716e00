"""A Toga app that names what is in a picture."""
