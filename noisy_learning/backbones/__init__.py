"""Frozen pretrained models that turn images or texts into embeddings.

`finding` gives a `Backbone`; `embedding` and `cache` apply it. timm, transformers and the hub's
client are slow to import, so each is imported where it is used.
"""
