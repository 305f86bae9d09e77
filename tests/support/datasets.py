"""Ways to lay out the same images, and to compare what a scan makes of them."""

import json
import shutil

import pyarrow as pa
import pyarrow.parquet as pq


class DictMemory(dict):
    set = dict.__setitem__


def content_of(scanned):
    """A catalog less its paths."""
    return scanned.catalog.images.drop(columns="path").to_dict("list")


def rearrange(scanned, folder, template):
    """Copy each image to `template`, filled from its row, and return the rows with new paths."""
    rows = scanned.catalog.images.to_dict("records")
    for row in rows:
        source = scanned.root / row["path"]
        row["path"] = template.format(**row)
        (folder / row["path"]).parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(source, folder / row["path"])
    return rows


def write_parquet(file, root, rows, numbered=(), columns=("label", "domain")):
    """As Hugging Face does. The `numbered` columns hold integers, with names in the schema."""
    table = {"image": [{"bytes": (root / row["path"]).read_bytes(), "path": None} for row in rows]}
    features = {"image": {"_type": "Image"}}
    for column in columns:
        table[column] = [row[column] for row in rows]
        if column in numbered:
            names = sorted(set(table[column]), reverse=True)
            features[column] = {"names": names, "_type": "ClassLabel"}
            table[column] = [names.index(name) for name in table[column]]
    metadata = {"huggingface": json.dumps({"info": {"features": features}})}
    file.parent.mkdir(parents=True, exist_ok=True)
    pq.write_table(pa.table(table, metadata=metadata), file, row_group_size=5)
    return file
