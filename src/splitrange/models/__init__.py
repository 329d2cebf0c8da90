"""Models, and cutting them into a client half and a server half."""
