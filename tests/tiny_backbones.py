"""Tiny random models, saved as timm and transformers save real ones. Each returns its folder."""

import json
import string

import torch

WIDTH = 16
MAX_TOKENS = 32
WORDS = "good bad red green blue cat dog sport money science world query".split()  # noqa: SIM905
LAYERS = {"num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 32}


def write_timm_model(folder, seed=0, pooling="avg", patch_size=8, **more):
    """A vision transformer for 32 pixels, which takes any multiple of 8."""
    import timm
    from timm.models._hub import save_for_hf

    shape = {"img_size": 32, "patch_size": patch_size, "embed_dim": WIDTH}
    shape |= {"depth": 1, "num_heads": 2}
    shape["global_pool"] = pooling  # an untrained class token hardly depends on the image
    shape |= more
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(seed)
        model = timm.create_model("vit_tiny_patch16_224", num_classes=3, **shape)
    save_for_hf(model, folder, model_args=shape, safe_serialization=True)
    return folder


def write_transformers_image_model(folder, architecture="vit", seed=0):
    """`vit` (saved with a classifier, so with no pooler), `resnet` or `dinov2`."""
    import transformers

    vit = {"hidden_size": WIDTH, "image_size": 32, "patch_size": 8, **LAYERS}
    resnet = {"embedding_size": 8, "hidden_sizes": [8, WIDTH], "depths": [1, 1]}
    config = transformers.AutoConfig.for_model(
        architecture, **(resnet if architecture == "resnet" else vit)
    )
    _save(transformers.AutoModelForImageClassification, config, folder, seed)
    settings = {"size": 32, "image_mean": [0.5] * 3, "image_std": [0.25] * 3, "resample": 2}
    (folder / "preprocessor_config.json").write_text(json.dumps(settings))
    return folder


def write_text_model(folder, pooling=None, seed=0):
    """A BERT that knows `WORDS` and spells out the rest, in up to `MAX_TOKENS` tokens.

    `pooling` is a flag of sentence-transformers, such as `cls_token`.
    """
    import transformers

    letters = [*string.ascii_lowercase, *string.digits]
    tokens = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *WORDS, *letters]
    tokens += [f"##{letter}" for letter in letters]
    config = transformers.BertConfig(
        vocab_size=len(tokens), hidden_size=WIDTH, max_position_embeddings=MAX_TOKENS, **LAYERS
    )
    _save(transformers.AutoModel, config, folder, seed)
    vocabulary = {token: number for number, token in enumerate(tokens)}
    transformers.BertTokenizer(vocab=vocabulary).save_pretrained(folder)
    if pooling:
        (folder / "1_Pooling").mkdir()
        flags = {"pooling_mode_mean_tokens": False, f"pooling_mode_{pooling}": True}
        (folder / "1_Pooling/config.json").write_text(json.dumps(flags))
    return folder


def _save(auto_class, config, folder, seed):
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(seed)
        auto_class.from_config(config).save_pretrained(folder)
