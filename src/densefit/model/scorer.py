# ruff: noqa
"""Earlier names, until their callers have moved."""

from densefit.features.images.views import View
from densefit.model.member import PIECE_SIZE, Member
from densefit.model.member import add_kernel_outputs as add_kernel_scores


class Scorer:
    def __init__(self, features, network, views=(View(),)):
        self.member, self.views = Member(features, network.state), views

    def in_pieces(self, rows, chosen, pool, piece_size=PIECE_SIZE, sparse=None):
        return self.member.outputs_in_pieces(rows, chosen, pool, self.views, piece_size, sparse)
