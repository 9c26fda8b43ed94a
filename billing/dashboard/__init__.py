"""The pages that people sign in to, and the parts that the operator admin shares with them."""
