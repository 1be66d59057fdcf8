"""What the benchmark scripts share.

`workload`, `contender`, `options` and `report` run in the script. `worker` and the modules that it loads run in one
process for each engine. `worker`, `values` and `drive_pycaffe` keep to Python 3.6, since real Caffe runs them too.
"""
