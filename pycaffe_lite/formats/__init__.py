"""Files on disk: nets, solvers, weights, snapshots, lists, images and databases."""
