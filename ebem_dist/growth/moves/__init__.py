"""The changes that the search may make to a mixture.

A proposer is a function from a `Position` to some `Move`s. To add one, list it here.
"""

from ebem_dist.growth.moves.births import addition, birth, noise_on
from ebem_dist.growth.moves.move import Proposer
from ebem_dist.growth.moves.reductions import into_noise, merge, noise_off
from ebem_dist.growth.moves.reseeding import reseed
from ebem_dist.growth.moves.splits import split

FORWARD: dict[str, list[Proposer]] = {"split": [split, birth, noise_on], "sequential": [addition]}
"""By the setting `growth`. A criterion that never takes components away uses the first alone."""
BACKWARD: list[Proposer] = [merge, into_noise, noise_off]
AFRESH: list[Proposer] = [reseed]
