"""What wraps a task: its floors, its ratchet, and the result that they make of its scores."""
