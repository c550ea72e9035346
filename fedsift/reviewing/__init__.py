"""A local web page on which a person corrects a shard's labels, the most suspect first."""
