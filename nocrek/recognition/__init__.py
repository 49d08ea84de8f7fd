"""Which of the user's things is where in a photo."""
