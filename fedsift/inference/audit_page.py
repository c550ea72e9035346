"""An audit as one page that needs no other file and no network."""

import base64
import io
from itertools import islice

import numpy as np
from jinja2 import Environment, PackageLoader, StrictUndefined
from PIL import Image

from fedsift.inference.findings import Findings

FEWEST_SHOWN, MOST_SHOWN = 48, 1000
MOST_IN_MATRIX, MOST_PAIRS, MOST_COLUMNS = 15, 10, 12
THUMBNAIL = 128


def audit_page(findings: Findings, table_name: str) -> str:
    flagged, shard = int(findings.verdicts.flagged.sum()), findings.shard
    inputs = shard.manifest.task.input_type
    columns, originals = inputs.headings(), shard.originals()
    samples = [
        dict(zip(findings.HEADER, row, strict=True), view=_view(inputs.preview(originals[row[0]])))
        for row in islice(findings.rows(), min(max(flagged, FEWEST_SHOWN), MOST_SHOWN))
    ]
    counts = findings.confusion()
    used = np.flatnonzero(counts.sum(0) + counts.sum(1))
    names, counts = [findings.classes[each] for each in used], counts[np.ix_(used, used)]
    changes = counts - np.diag(counts.diagonal())
    commonest = np.unravel_index(np.argsort(-changes, None, "stable")[:MOST_PAIRS], changes.shape)
    pages = Environment(
        loader=PackageLoader("fedsift.inference"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    return pages.get_template("audit.html").render(
        shard=shard.manifest,
        table_name=table_name,
        flagged=flagged,
        notes=findings.notes(),
        cautions=findings.cautions(),
        samples=samples,
        columns=columns[:MOST_COLUMNS],
        more_columns=max(len(columns) - MOST_COLUMNS, 0),
        classes=names,
        matrix=counts.tolist() if len(names) <= MOST_IN_MATRIX else None,
        largest_change=max(int(changes.max()), 1),
        pairs=[
            (names[given], names[other], changes[given, other], counts[given].sum())
            for given, other in zip(*commonest, strict=True)
            if changes[given, other]
        ],
    )


def _view(preview: Image.Image | list[str]) -> str | list[str]:
    return preview[:MOST_COLUMNS] if isinstance(preview, list) else _thumbnail(preview)


def _thumbnail(image: Image.Image) -> str:
    is_large = max(image.size) > THUMBNAIL / 2
    image.thumbnail((THUMBNAIL, THUMBNAIL))
    kind, stored = "jpeg" if is_large else "png", io.BytesIO()
    image.save(stored, kind, quality=90)
    return f"data:image/{kind};base64,{base64.b64encode(stored.getvalue()).decode()}"
