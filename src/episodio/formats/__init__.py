"""One module or package a format, saying only what is peculiar to it."""
