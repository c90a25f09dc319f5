"""Training in several processes, which mpirun or Slurm has started."""

from ._core._distributed import *  # noqa: F403
