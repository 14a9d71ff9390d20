"""What trains and evaluates runs."""
