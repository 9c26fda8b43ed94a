"""A person's way in: passwords, the second factor, operator links and invitations."""
