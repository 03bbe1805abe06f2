"""The drop-ins for five well-known scripts, as settings of the one pipeline."""

from episodio.model.notes import Kind, Note

NOT_IN_OUTPUT = Note(Kind.EDIT, "left-out", "", "not part of this command's output")
