"""Sums of masked replies, after Bonawitz et al., "Practical Secure Aggregation".

Each pair of clients adds and subtracts one mask, which cancels in the sum of the whole group. Each
client also adds a mask of its own, and seals its seed to every other member. Given the sealed seeds
of all the others, which prove that the group is complete, any one member opens them. After a
drop-out the rest repeat the exchange with fresh masks. The seeds of the abandoned one are never
opened, so a late reply is of no use.
"""
