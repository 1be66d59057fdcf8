"""The parts of pycaffe that stand around Net and the solvers: io, Classifier, Detector, coord_map and draw."""
