"""Stands in for `caffe` in the processes that a script starts. This folder is on no path unless it is asked for."""

from pycaffe_lite.compat.alias import install_as_caffe

install_as_caffe()
