"""A table's rows: `noisy_data.schema.columns.Encoder`, as a graph."""

import numpy as np
import onnx
import torch
from onnx import helper, numpy_helper
from torch import Tensor

from fedsift.onnx_export.front_end import FrontEnd
from noisy_data.schema.columns import CATEGORY, FURTHEST, NUMBER, Encoder
from noisy_data.schema.names import tidy
from noisy_data.schema.task import Task

NUMBERS, CATEGORIES, ONE_HOT = "numbers", "categories", "one_hot"
USAGE = {
    NUMBERS: 'inputs["numbers"] = samples[names["numbers"]].to_numpy("float64")',
    CATEGORIES: (
        'cells = samples[names["categories"]].astype("string").fillna("")\n'
        'inputs["categories"] = cells.to_numpy(object)'
    ),
}
DESCRIBED = {
    NUMBERS: "float64, samples x {}, in the columns' own units. An empty cell is NaN",
    CATEGORIES: "strings, samples x {}. An empty cell is an empty string",
}


class TableFrontEnd(FrontEnd):
    def __init__(self, task: Task) -> None:
        super().__init__()
        numbers = [column for column in task.columns if column.kind == NUMBER]
        self._categories = [column for column in task.columns if column.kind == CATEGORY]
        encoder = Encoder(task.columns, task.columns)
        self._means, self._scales, self._levels = map(
            torch.tensor, (encoder._means, encoder._scales, encoder._levels)
        )
        # Features are computed by kind, and then put back in the order of their columns.
        kinds: list[str] = [column.kind for column in task.columns for _ in range(column.width)]
        self._order = torch.from_numpy(
            np.argsort(np.argsort(np.array(kinds) != NUMBER, stable=True))
        )
        if numbers:
            self.examples[NUMBERS] = torch.zeros(2, len(numbers), dtype=torch.float64)
        if self._categories:
            self.examples[ONE_HOT] = torch.zeros(2, kinds.count(CATEGORY), dtype=torch.bool)
            self.limits.append(
                "A category is recognised in any case and with stray spaces. Any other spelling "
                "counts as an empty cell, and there is no warning of it."
            )
        self.axes = {name: {0: "samples"} for name in self.examples}
        for name, columns in ((NUMBERS, numbers), (CATEGORIES, self._categories)):
            if columns:
                self.listed[name] = [column.name for column in columns]
                self.described[name] = DESCRIBED[name].format(len(columns))
        self.usage = "\n".join(
            ["inputs = {{}}  # samples is a pandas DataFrame", *map(USAGE.__getitem__, self.listed)]
        )

    def forward(self, *inputs: Tensor) -> Tensor:
        parts = [inputs[-1].float()] if self._categories else []
        if len(self._means):
            scaled = (inputs[0] - self._means) * self._scales + self._levels
            is_empty = scaled.isnan()
            values = scaled.float().masked_fill(is_empty, 0).clamp(-FURTHEST, FURTHEST)
            parts.insert(0, torch.stack([values, is_empty.float()], 2).flatten(1))
        return torch.cat(parts, 1).index_select(1, self._order)[:, :, None, None]

    def complete(self, graph: onnx.GraphProto) -> None:
        """Torch has no strings, so it traced one-hot categories. Compute those from strings."""
        if not self._categories:
            return
        nodes, features = [], []
        for place, column in enumerate(self._categories):
            cell = f"{CATEGORIES}_{place}"
            graph.initializer.append(numpy_helper.from_array(np.array([place]), f"{cell}_place"))
            nodes.append(helper.make_node("Gather", [CATEGORIES, f"{cell}_place"], [cell], axis=1))
            patterns = [_pattern(name) for name in column.categories]
            any_known = "|".join(patterns) or r"[^\s\S]"
            matches = [f"{cell}_is_{slot}" for slot in range(len(patterns) + 1)]
            for match, pattern in zip(matches, [*patterns, any_known], strict=True):
                lenient = rf"(?i)[\s\pZ]*(?:{pattern})[\s\pZ]*"
                nodes.append(helper.make_node("RegexFullMatch", [cell], [match], pattern=lenient))
            nodes.append(helper.make_node("Not", matches[-1:], [f"{cell}_is_other"]))
            features += [*matches[:-1], f"{cell}_is_other"]
        nodes += [helper.make_node("Concat", features, [ONE_HOT], axis=1), *graph.node]
        del graph.node[:]
        graph.node.extend(nodes)
        shape: list[str | int] = ["samples", len(self._categories)]
        strings = helper.make_tensor_value_info(CATEGORIES, onnx.TensorProto.STRING, shape)
        graph.input[-1].CopyFrom(strings)


def _pattern(category: str) -> str:
    """The usual spellings that `name_key` takes for the same, in RE2's syntax."""
    words = tidy(category).split()
    escaped = ("".join(c if c.isalnum() else rf"\x{{{ord(c):x}}}" for c in word) for word in words)
    is_whole_number = tidy(f"{category}.0") == category
    return r"[\s\pZ]+".join(escaped) + "(?:[.,]0{1,2})?" * is_whole_number
