"""`doctor` and `status`: what is wrong with a party, and what it is doing."""
