import os
import sys

import pytest

from pycaffe_lite.errors import CaffeError
from pycaffe_lite.formats.folders import read_image_folder
from pycaffe_lite.formats.lists import read_class_names, read_image_list


@pytest.fixture
def read(tmp_path):
    def read(content, classes=None):
        (tmp_path / "list").write_bytes(content if isinstance(content, bytes) else content.encode())
        return read_image_list(tmp_path / "list", tmp_path, classes)

    return read


@pytest.mark.parametrize(
    "content",
    [
        "a/1.jpg 3\nb/café 2.PNG 0",
        "a/1.jpg\t3\t\t\nb/café 2.PNG\t0\n",
        "a/1.jpg,3\n,\nb/café 2.PNG, 0\n",
        "a/1.jpg;3;\nb/café 2.PNG;0;\n",
        "  a/1.jpg    3  \n\n\nb/café 2.PNG 0 \n\n",
        "\ufeffa\\1.jpg 3\r\nb\\café 2.PNG 0\r\n",
        "a/1.jpg 3\rb/café 2.PNG 0\r",
        "a/1.jpg 3\r\nb/café 2.PNG 0\r\n".encode("utf-16"),
        "image label\na/1.jpg 3\nb/café 2.PNG 0\n",
        'Export 2024\n\n"file name","class"\n"a/1.jpg","3"\n"b/café 2.PNG",0.0\n',
        "a/1.jpg 3\n# c.jpg 1\nb/café 2.PNG 0\n",
    ],
)
def test_a_list_as_people_save_it_reads_as_the_clean_one(read, content):
    images = read(content)
    assert (images.names, images.labels, images.class_names) == (["a/1.jpg", "b/café 2.PNG"], [3, 0], None)


@pytest.mark.parametrize("separator", [",", "; ", "\t", " "])
def test_the_label_may_come_first(read, tmp_path, separator):
    (tmp_path / "a 1.jpg").touch()
    images = read("label|image\n3|a 1.jpg\n0|2.jpg\n".replace("|", separator))
    assert (images.names, images.labels) == (["a 1.jpg", "2.jpg"], [3, 0])


def test_no_label_column_is_unlabelled(read):
    images = read("image\nphoto 1.jpg\nx, y.jpg\n")
    assert (images.names, images.labels) == (["photo 1.jpg", "x, y.jpg"], None)


def test_words_as_labels_give_a_class_table(read):
    images = read('image,label\n1.jpg,sea lion\n2.jpg,cat\n3.jpg,"tench, a fish"\n4.jpg,"cat"\n')
    assert (images.labels, images.class_names) == ([1, 0, 2, 0], ["cat", "sea lion", "tench, a fish"])
    assert read("1.jpg cat\n2.jpg 7\n", ["7", "dog", "cat"]).labels == [2, 0]


def test_spellings_of_one_class(read, caplog):
    assert read("1.jpg caf\u00e9\n2.jpg cafe\u0301\n").labels == [0, 0]
    assert read("1.jpg Cat\n2.jpg cat\n").labels == [0, 1]
    assert "'Cat' and 'cat' are taken as two classes" in caplog.text


def test_names_without_a_suffix(read, tmp_path):
    (tmp_path / "scan 1").touch()
    images = read("name label\nscan 1 5\nscan2 6\n")
    assert (images.names, images.labels) == (["scan 1", "scan2"], [5, 6])


@pytest.mark.skipif(sys.platform != "linux", reason="other systems refuse such names")
def test_a_name_that_is_not_utf8_keeps_its_bytes(read):
    assert os.fsencode(read(b"caf\xe9.jpg 1\n").names[0]) == b"caf\xe9.jpg"


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "empty"),
        ("\n\n", "names no images"),
        ("image,label\n", "names no images"),
        ("a.jpg 1\nb.jpg 2.9\n", "line 2: the label 2.9 is not"),
        ("a.jpg 99999999999\n", "32-bit"),
        ("a.jpg 1 0 1\n", "line 1 .* one label a line.*HDF5"),
        ("a.jpg,cat,dog\n", "one label a line"),
        ("a.dat 1 0\nb.dat 0 1\n", "one label a line"),
        ("a.jpg 1\nb.jpg\n", "line 2 has no label"),
        ("a.jpg 1\nb.jpg 1O\n", "line 2: the label '1O' is a word"),
        (b"\x00\x01\x02\x03\x04\xff\xfe", "not text|binary"),
    ],
)
def test_bad_lists(read, content, message):
    with pytest.raises(CaffeError, match=message):
        read(content)


def test_labels_must_fit_the_given_classes(read):
    with pytest.raises(CaffeError, match="Did you mean 'cat'"):
        read("a.jpg cats\n", ["cat", "dog"])
    with pytest.raises(CaffeError, match="past the 2 given classes"):
        read("a.jpg 2\n", ["cat", "dog"])


def test_missing_list(tmp_path):
    with pytest.raises(CaffeError, match=r"nothing\.txt"):
        read_image_list(tmp_path / "nothing.txt")


@pytest.mark.parametrize(
    "content",
    [
        "dog\r\ncat\r\n",
        "image,dog,cat",
        "sep=;\nMy title\ndog;cat;Image\n",
        "key,dog,cat\n1,0,1",
        '"image";"dog";"cat"\n1.jpg;0,5;0,5\n',
    ],
)
def test_class_files(tmp_path, content):
    (tmp_path / "classes").write_bytes(content.encode())
    assert read_class_names(tmp_path / "classes") == ["dog", "cat"]


def test_folders(tmp_path):
    for name in ("10/a.jpg", "2/deep/b.PNG", "2/._b.jpg", "2/notes.txt", ".cache/c.jpg", "__MACOSX/d.jpg"):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).touch()
    images = read_image_folder(tmp_path)
    assert (images.names, images.labels, images.class_names) == (["10/a.jpg", "2/deep/b.PNG"], [1, 0], ["2", "10"])
    assert read_image_folder(tmp_path / "10").labels is None
    (tmp_path / "loose.jpg").touch()
    with pytest.raises(CaffeError, match=r"loose\.jpg is in none"):
        read_image_folder(tmp_path)
