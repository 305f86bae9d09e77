import numpy as np

from cas_core.attention.grid import Block, Heading, Tile, grid_html, painted

GREY = np.full((16, 16, 3), 128, np.uint8)


def test_the_map_is_painted_where_it_lies_and_as_strongly_as_asked():
    heat = np.array([[0, 1], [-1, 0]])
    none, half, full = (np.asarray(painted(GREY, heat, opacity), float) for opacity in (0, 0.5, 1))
    assert (none == 128).all()
    np.testing.assert_allclose(half, (none + full) / 2, atol=1)
    (red, _, blue), neutral, against = full[0, -1], full[0, 0], full[-1, 0]
    assert red > blue and against[2] > against[0]
    assert neutral.sum() < min(full[0, -1].sum(), against.sum()) / 4


def test_users_text_stays_text():
    name = '"><img src=x> $\\nosuchsymbol$'
    tile = Tile(GREY, name, name, np.ones((2, 2)), wrong=True, hint=name)
    blocks = [Block([Heading(name, name, name)] * 2, [[tile, tile]] * rows) for rows in (2, 1)]
    assert grid_html(blocks, 0.5).count("<img") == 6
