"""A GIF, a video or a contact sheet of chosen episodes."""
