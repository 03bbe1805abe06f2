"""`episodio view`: the page, served with every episode, and the choices that are made in it."""
