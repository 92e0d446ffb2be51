"""Models by their name on the Hugging Face Hub."""
