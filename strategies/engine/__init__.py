"""What all strategies share: the base class, the round loop, and the screening of replies."""
