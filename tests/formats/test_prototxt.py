import random
from pathlib import Path

import pytest

from pycaffe_lite.errors import CaffeError
from pycaffe_lite.formats.prototxt import parse_net, read_net, read_solver, write_prototxt
from pycaffe_lite.limits import MAX_PROTOTXT_BYTES

NET = """name: "n"  # the caf\xe9's net
layer {
  name: "data"
  type: "Data"
  data_param { source: "C:\\\\train\\\\new" backend: LMDB }
}
"""
WEIGHTS = Path(__file__).parents[1] / "fixtures" / "models" / "caffe_iter_1.caffemodel"


def saved(tmp_path, content):
    path = tmp_path / "file.prototxt"
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    return path


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
def test_files_as_editors_save_them(tmp_path, encoding, newline):
    net = read_net(saved(tmp_path, NET.replace("\n", newline).encode(encoding)))
    assert net.layer[0].data_param.source == "C:\\train\\new"
    assert net == parse_net(NET)


def test_quotes_and_escapes_that_are_meant_are_kept(tmp_path):
    text = (
        r"""layer { name: "it\u2019s" python_param { param_str: "a\n\"b\"" } data_param { source: "caf\303\251's" } }"""
    )
    net = parse_net(text.replace(r"\u2019", "\u2019") + ' # \u201cC:\\new\u201d source: "\\t"')
    assert net.layer[0].python_param.param_str == 'a\n"b"'
    assert net.layer[0].data_param.source == "caf\xe9's"
    write_prototxt(tmp_path / "out", net)
    assert read_net(tmp_path / "out") == net


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (NET.replace("source", "sorce"), r"line 5: DataParameter has no field 'sorce'. Did you mean 'source'"),
        (NET.replace("LMDB", "lmdb"), r"line 5: lmdb is not a DB. Did you mean 'LMDB'"),
        (NET.replace('"Data"', "\u201cData\u201d"), "line 4: curly quotes"),
        (NET.replace('"Data"', "DATA"), "line 4: the type needs quotes"),
        (NET.replace("layer", "layers"), "line 4: .* modern form"),
        (NET.replace("\\\\", "\\"), "line 5: a backslash"),
        (NET.replace("train\\\\new", "train\\2015"), "line 5: a backslash"),
        (NET.replace("train", "caf\xe9").encode("cp1252"), "line 5: the value of source is not UTF-8"),
        (NET[:-2], "ends inside a block"),
        (NET[:-2] + "layer {}", "line 6: a layer starts inside"),
        (NET + 'name: "again"', "line 7: name is set twice"),
        ("layer { blobs_lr: 1 }", "lr_mult"),
        ("layer { global_pooling: true }", "belongs in PoolingParameter"),
        ("layer { roi_param {} }\nlayer { yolo_param {} }", "roi_param, yolo_param"),
        ("layer { clip_param { min: 0 } }", "max is required"),
        ('net: "a"\nbase_lr: 1', "this is a solver"),
        ("layer {" * 100_000, "line 1: a layer starts inside"),
        ("{" * 100_000, "line 1"),
        ("", "is empty"),
        ("# nothing", "no layers"),
        ("\n\n<!DOCTYPE html>", "web page"),
        (WEIGHTS.read_bytes(), "binary file"),
        (b" " * (MAX_PROTOTXT_BYTES + 1), "limit"),
    ],
    ids=lambda value: str(value[-20:]),
)
def test_mistakes_are_named(tmp_path, content, message):
    with pytest.raises(CaffeError, match=message) as caught:
        read_net(saved(tmp_path, content))
    assert "file.prototxt" in str(caught.value)
    assert len(str(caught.value)) < 700


def test_a_net_given_as_a_solver(tmp_path):
    with pytest.raises(CaffeError, match="this is a net, not a solver"):
        read_solver(saved(tmp_path, NET))


@pytest.mark.filterwarnings("ignore:invalid.* escape sequence")
def test_random_typing_gives_a_net_or_a_clear_error():
    chance, refused = random.Random(0), 0
    for _ in range(2000):
        text = list(NET)
        for _ in range(chance.randint(1, 3)):
            text[chance.randrange(len(text))] = chance.choice(["", "\\x", "\\u", "\\777", *"{}[]<>:\"'\\#,.-9\n\xe9"])
        try:
            parse_net("".join(text))
        except CaffeError:
            refused += 1
    assert 0 < refused < 2000


def test_other_peoples_files_load(shared):
    paths = list(shared.rglob("*.prototxt"))
    assert len(paths) > 200
    for path in paths:
        if path.name.endswith("solver.prototxt"):
            assert read_solver(path).base_lr > 0, path
        else:
            assert all(layer.type for layer in read_net(path).layer), path
