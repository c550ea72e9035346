"""Training a backbone's last blocks and a probe's head, on what that probe makes of the labels."""
