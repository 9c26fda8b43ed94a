"""The pages under /t/<slug>/."""
