import example_ink
import numpy as np
from example_ink.stages import NoInk

from slidelane.plugins import Block, check_plugin


def test_a_tile_under_ink_is_dropped():
    tiles = np.full((2, 32, 32, 3), (220, 150, 200), np.uint8)
    tiles[1, :8] = 40, 160, 90
    assert NoInk().keep(Block.of_tiles(tiles)).tolist() == [[True], [False]]


def test_all_that_the_plugin_offers_conforms():
    check_plugin(example_ink)
