"""From the closed form towards independence."""
