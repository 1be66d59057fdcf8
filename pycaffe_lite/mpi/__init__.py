"""Several processes that share one job. mpi4py is imported only under a launcher."""
