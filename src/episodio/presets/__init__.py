"""The drop-ins for five well-known scripts, as settings of the one pipeline."""
