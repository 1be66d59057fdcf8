import io
import shutil
import zipfile
from contextlib import closing
from pathlib import Path

import numpy as np
import pytest

from pycaffe_lite import CaffeError
from pycaffe_lite.compress.model import Model
from pycaffe_lite.compress.report import accuracy
from pycaffe_lite.formats.images import read_image, write_image
from pycaffe_lite.formats.prototxt import write_prototxt
from pycaffe_lite.net.deploy import make_deploy
from pycaffe_lite.web.folder import Folder
from pycaffe_lite.web.jobs import RUNS, Runs
from pycaffe_lite.web.loading import load
from pycaffe_lite.web.order import Order
from tests.nets import images, layer

ORDER = {"net": "net.prototxt", "weights": "net.caffemodel"}


@pytest.fixture
def runs(project):
    with closing(Runs(Folder(project), threads=1)) as runs:
        yield runs


@pytest.fixture
def client(runs):
    from pycaffe_lite.web.app import create_app

    client = create_app(runs, "secret").test_client()
    client.environ_base["HTTP_X_TOKEN"] = "secret"
    return client


def link(path, target):
    try:
        Path(path).symlink_to(target)
    except OSError:
        pytest.skip("needs symbolic links")


@pytest.mark.parametrize(
    "headers",
    [{"X-Token": ""}, {"X-Token": "sécret"}, {"Origin": "null"}, {"Origin": "http://localhost:1"}, {"Host": "a.test"}],
)
def test_only_the_page_itself_is_answered(client, runs, headers):
    assert client.get("/api/files", headers={"Origin": "http://localhost"}).status_code == 200
    for path in "/api/files", "/api/runs", "/api/runs/1":
        response = client.get(path, headers=headers)
        assert response.status_code == (400 if "Host" in headers else 403)
    assert client.post("/api/runs", json=ORDER, headers=headers).status_code in (400, 403)
    assert runs.job is None


def test_it_listens_on_loopback_with_a_new_token_each_time(project):
    from pycaffe_lite.web.app import listening

    with listening(project) as (server, first), listening(project) as (_, second):
        assert server.socket.getsockname()[0] == "127.0.0.1"
        assert first.partition("#")[2] != second.partition("#")[2]
        with pytest.raises(CaffeError, match="Cannot listen"), listening(project, int(server.effective_port)):
            pass


@pytest.mark.parametrize("body", [[], {}, {"other": 1}, {**ORDER, "steps": -1}, {**ORDER, "amount": "x"}, {"net": 1}])
def test_a_wrong_request_is_explained(client, body):
    response = client.post("/api/runs", json=body)
    assert response.status_code == 400
    assert response.json["error"]


def test_nothing_outside_is_listed_or_sent(client, project):
    shutil.copy("net.prototxt", "../outside.prototxt")
    link("linked.prototxt", project.parent / "outside.prototxt")
    link("up", project.parent)
    assert client.get("/api/files").json["nets"] == ["net.prototxt"]
    Path(RUNS, "1").mkdir(parents=True)
    link(Path(RUNS, "1", "deploy.prototxt"), project.parent / "outside.prototxt")
    assert "outside the working folder" in client.get("/api/runs/1").json["error"]


@pytest.mark.parametrize(
    ("text", "chosen"),
    [
        ("", {"net": "../net.prototxt"}),
        ("", {"weights": "../run_iter_12.caffemodel"}),
        (images("train", more="include { phase: TEST }"), {"test_data": "../train"}),
        (images("../train"), {}),
        (images("linked"), {}),
        (images("train", settings='root_folder: "../"'), {}),
        (images("train", more='transform_param { mean_file: "../mean" }'), {}),
        (images("climbing"), {}),
        (images("linking"), {}),
        (layer("data", "Data", more='data_param { source: "database" }'), {}),
        (layer("data", "HDF5Data", more='hdf5_data_param { source: "climbing" }'), {}),
    ],
)
def test_no_path_leads_outside(project, text, chosen):
    if "HDF5" in text:
        pytest.importorskip("h5py")
    for name in "train", "train0.png", "net.prototxt":
        shutil.copy(name, "..")
    Path("database").mkdir()
    for name in "linked", "database/data.mdb", "linked.png":
        link(name, project.parent / "train")
    Path("climbing").write_text("train0.png 0\n../train0.png 1\n")
    Path("linking").write_text("train0.png 0\nlinked.png 1\n")
    Path("other.prototxt").write_text(text)
    with pytest.raises(CaffeError, match="outside the working folder"):
        load(Folder(project), Order(**{"net": "other.prototxt", **chosen}))


def test_hdf5_links_are_not_followed(project):
    h5py = pytest.importorskip("h5py")
    Path("other.prototxt").write_text(
        layer("data", "HDF5Data", more='hdf5_data_param { source: "rows.h5" batch_size: 1 }')
    )
    with h5py.File("rows.h5", "w") as file:
        file["data"] = np.zeros((2, 2))
    assert load(Folder(project), Order("other.prototxt")).build().forward()["data"].shape[1:] == (2,)
    with h5py.File("rows.h5", "w") as file:
        file["data"] = h5py.ExternalLink("../rows.h5", "data")
    with pytest.raises(CaffeError, match="another file"):
        load(Folder(project), Order("other.prototxt"))


def test_no_code_in_the_folder_is_run(client):
    for module in "mine", "numpy":
        Path(f"{module}.py").write_text("open('ran', 'w')")
    Path("other.prototxt").write_text(layer("own", "Python", more='python_param { module: "mine" layer: "Mine" }'))
    assert "'own' is a Python layer" in client.post("/api/describe", json={"net": "other.prototxt"}).json["error"]
    assert not Path("ran").exists()


def test_a_deploy_net_is_given_data(project):
    for path in project.glob("valid*.png"):  # The net crops and the page resizes, so give both nothing to do.
        write_image(path, read_image(path)[:5, :5])
    model = Model.load("net.prototxt", "net.caffemodel")
    write_prototxt("deploy.prototxt", make_deploy(model.net))
    order = Order("deploy.prototxt", "net.caffemodel", "train.txt", "valid.txt", scale=0.01)
    fed = load(Folder(project), order)
    assert accuracy(fed) == accuracy(model)
    assert fed.build(0).feeds[0].feed.records == 18


def test_a_run_is_kept_and_downloaded_and_a_failed_one_leaves_nothing(client, runs, project):
    client.post("/api/runs", json={**ORDER, "method": "l1", "amount": 0.9999})
    assert "under way" in client.post("/api/runs", json=ORDER).json["error"]
    assert "At most" in runs.job.wait()["error"]
    assert not any(Path(RUNS).iterdir())
    client.post("/api/runs", json={**ORDER, "method": "l1", "amount": 0.5, "steps": 5})
    assert "result" in runs.job.wait()
    (run,) = Runs(Folder(project)).finished()
    assert (run["before"]["multiply_adds"], run["after"]["multiply_adds"]) == (224, 112)
    zipfile.ZipFile(io.BytesIO(client.get("/api/runs/1").data)).extractall("../got")
    assert Model.load("../got/deploy.prototxt", "../got/model.caffemodel").build().blobs["hidden"].shape == (1, 4)
