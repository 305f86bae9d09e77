"""Two classifiers' answers to the same images."""

from typing import NamedTuple

_UNLIKELY = 0.05


class Discord(NamedTuple):
    """The numbers of images on which exactly one of the two is wrong."""

    only_first: int
    only_second: int

    @property
    def p_value(self) -> float:
        """McNemar's exact test: twice the binomial tail of the smaller count, at even odds."""
        from scipy.special import bdtr  # every command would pay for its import

        return min(2 * float(bdtr(min(self), sum(self), 0.5)), 1)

    @property
    def may_be_chance(self) -> bool:
        return self.p_value >= _UNLIKELY
