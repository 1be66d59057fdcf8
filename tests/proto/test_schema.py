import csv
import pickle
import subprocess
import sys
from pathlib import Path

import pytest
from google.protobuf import descriptor_pb2, descriptor_pool

from pycaffe_lite.proto import caffe_pb2

POOL = caffe_pb2.DESCRIPTOR.pool


def rows(shared, name):
    with (shared / "design" / "schemas" / name).open(newline="") as file:
        return list(csv.DictReader(file, delimiter="\t"))


def test_the_compiled_form_matches_the_source():
    pytest.importorskip("grpc_tools")
    script = Path(__file__).parents[2] / "proto" / "compile.py"
    assert subprocess.run([sys.executable, script, "--check"], check=False).returncode == 0


def test_it_behaves_as_a_generated_module():
    assert (caffe_pb2.TRAIN, caffe_pb2.TEST, caffe_pb2.Phase.Name(1)) == (0, 1, "TEST")
    assert caffe_pb2.PoolingParameter.AVE == 1
    layer = caffe_pb2.LayerParameter(name="pool", pooling_param={"kernel_size": 2})
    assert pickle.loads(pickle.dumps(layer)) == layer


def test_it_leaves_the_default_pool_to_other_caffe_schemas():
    with pytest.raises(KeyError):
        descriptor_pool.Default().FindMessageTypeByName("caffe.NetParameter")


def test_every_field_of_caffe_keeps_its_number_type_and_default(shared):
    for row in rows(shared, "bvlc.tsv"):
        if row["label"] == "enum value":
            value = POOL.FindEnumTypeByName(f"caffe.{row['owner']}").values_by_name[row["name"]]
            assert value.number == int(row["number"]), row
            continue
        field = POOL.FindFieldByName(f"caffe.{row['owner']}.{row['name']}")
        named = field.message_type or field.enum_type
        scalar = descriptor_pb2.FieldDescriptorProto.Type.Name(field.type).removeprefix("TYPE_").lower()
        assert (named.full_name.removeprefix("caffe.") if named else scalar) == row["type"], row
        assert field.number == int(row["number"]), row
        assert (field.is_repeated, field.is_packed) == ("repeated" in row["label"], "packed" in row["label"]), row
        if not row["default"]:
            assert field.is_repeated or not field.default_value or field.enum_type, row
        elif field.enum_type:
            assert field.enum_type.values_by_number[field.default_value].name == row["default"], row
        elif scalar in ("string", "bool"):
            assert str(field.default_value).lower() == row["default"].lower(), row
        else:
            assert field.default_value == pytest.approx(float(row["default"]), rel=1e-6, abs=0), row


@pytest.mark.parametrize(
    ("table", "layer"), [("fork.tsv", "V1LayerParameter"), ("ssd_additions.tsv", "LayerParameter")]
)
def test_every_name_of_the_forks_is_known(shared, table, layer):
    for row in rows(shared, table):
        owner = layer + row["owner"].removeprefix("LayerParameter")
        owner = f"caffe.{owner if row['owner'].startswith('LayerParameter') else row['owner']}"
        if row["label"] == "enum value":
            assert row["name"] in POOL.FindEnumTypeByName(owner).values_by_name, row
        else:
            assert row["name"] in POOL.FindMessageTypeByName(owner).fields_by_name, row
