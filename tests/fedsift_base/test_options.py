import pytest

from fed_protocol.settings import Settings
from fedsift_base.errors import InputError
from fedsift_base.options import Options, format_options, parse_options


class Mine(Options):
    betas: tuple[float, float] = (0.9, 0.99)
    widths: tuple[int, ...] = ()
    class_names: list[str] | None = None
    pairs: tuple[tuple[int, int], ...] = ()
    shares: dict[str, float] = {}
    limit: float | None = 1.0
    note: str = ""
    q: float = 0.7


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("betas=0.5,0.6,q=1", {"betas": (0.5, 0.6), "q": 1}),
        ("q=1, betas = (0.5, 0.6),", {"betas": (0.5, 0.6), "q": 1}),
        ("widths=[64],class_names=[cat, dog]", {"widths": (64,), "class_names": ["cat", "dog"]}),
        ("widths=(64)", {"widths": (64,)}),
        ("class-names=1,2", {"class_names": ["1", "2"]}),
        ("note=[1, 2],limit=None", {"note": "[1, 2]", "limit": None}),
        ("note=None", {"note": "None"}),
    ],
)
def test_a_value_is_read_by_its_options_type(text, expected):
    assert parse_options(Mine, text, "mine") == Mine(**expected)


@pytest.mark.parametrize(
    "values",
    [
        {},
        {"betas": (0.1, 1e-8), "widths": [3]},
        {"class_names": ["a,q=1", "it's", ""], "note": "a, b"},
        {"pairs": [(1, 2), (3, 4)], "shares": {"cat": 0.5}, "limit": None},
    ],
)
def test_options_survive_being_given_and_being_stored(values):
    given = parse_options(Mine, Settings(method_options=values).method_options, "mine")

    assert given == parse_options(Mine, format_options(given), "mine") == Mine(**values)


@pytest.mark.parametrize("text", ["betas=0.5", "betas=1,2,3", "q=0,7", "q=True", "widths=[1,x]"])
def test_a_value_of_another_shape_is_refused_by_name(text):
    with pytest.raises(InputError, match=f"option {text.partition('=')[0]}="):
        parse_options(Mine, text, "mine")
