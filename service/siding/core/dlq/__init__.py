"""Dead letters, as the operator commands select and group them."""
