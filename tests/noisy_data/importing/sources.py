"""Small sources, as a user would have them."""

import openpyxl
from PIL import Image

from tests.noisy_data.makers import pixels

PATIENTS = """\
id,age,weight,city,label
007,31,70.5,Zürich,cat
008,45,1234.25,Oslo,NA
009,,81.125,Oslo,3
010,52,64.0,,cat
011,28,90.5,None,None
012,60,77.75,Zürich,3
"""


def write(path, text, encoding="utf-8"):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(text.encode(encoding))
    return path


def write_xlsx(path, rows, **more_sheets):
    book = openpyxl.Workbook()
    for row in rows:
        book.active.append(row)
    for title, others in more_sheets.items():
        page = book.create_sheet(title)
        for row in others:
            page.append(row)
    book.save(path)
    return path


def save(path, image, **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    (image if isinstance(image, Image.Image) else Image.fromarray(image)).save(path, **options)
    return path


def write_images(root, files, shape=(6, 8, 3)):
    """The nth file holds `pixels(*shape, seed=n)`."""
    for seed, file in enumerate(files):
        save(root / file, pixels(*shape, seed=seed), format="PNG")
    return root


def label_names(shard):
    return [shard.manifest.task.classes[label] for label in shard.labels]
