"""How large an image file may be."""

MAX_PIXELS, MAX_BYTES = 80_000_000, 2**30
TOO_LARGE = f"is over the limit of {MAX_PIXELS // 10**6} megapixels"
TOO_LONG = f"is over the limit of {MAX_BYTES // 2**20:,} MiB"
