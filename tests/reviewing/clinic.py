from tests.support import patients

MARKUP = "<img src=x onerror=alert(1)>"
CLASSES = {"ill": "=cmd|'/c calc'!A1", "well": "</script><script>alert(2)</script>"}


def true_rows():
    return [
        row | {"id": f"@{row['id']};=1+1<i>", "outcome": CLASSES[row["outcome"]]}
        for row in patients(400)
    ]


def truth():
    return {row["id"]: row["outcome"] for row in true_rows()}


def labels_by_name(shard):
    classes = shard.manifest.task.classes
    return {name: classes[label] for name, label in zip(shard.names, shard.labels, strict=True)}
