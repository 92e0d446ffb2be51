"""What is raised within this package. Its user gets the server's own errors."""


class GrammarError(Exception):
    """Its message goes on from a sentence that names the schema or the grammar."""
