"""The compiled schema. Its source is proto/caffe.proto."""

from pycaffe_lite.proto import caffe_pb2

__all__ = ["caffe_pb2"]
