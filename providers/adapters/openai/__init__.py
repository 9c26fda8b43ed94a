"""OpenAI's wire format: a module for each kind of route, and the hosts that serve them."""
