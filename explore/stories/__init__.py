"""Stories and their questions: their types, and the readers of every form that they come in."""
