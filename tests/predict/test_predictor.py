import shutil
import tracemalloc
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import pycaffe_lite as caffe
from pycaffe_lite.net.net import load_net
from pycaffe_lite.predict.predictor import Predictor, evaluate

SECOND_HEAD = """
layer { name: "side" type: "Power" bottom: "scores" top: "side" power_param { scale: -1 } }
layer { name: "side_loss" type: "SoftmaxWithLoss" bottom: "side" bottom: "label" top: "side_loss" loss_weight: 0.3 }
"""


def predictor(**options):
    return Predictor("net.prototxt", "a.caffemodel", **options)


def close(actual, expected):
    assert_allclose(actual, expected, rtol=1e-4, atol=1e-6)


def test_each_record_gets_one_row_in_order(project):
    result = caffe.Predictor("net.prototxt", "a.caffemodel").predict()
    close(result.values, project.probabilities())
    assert (result.names, result.class_names) == (project.names, list(project.classes))
    assert_array_equal(result.labels, project.labels)


def test_evaluate_takes_a_message_and_arrays(project):
    score = evaluate(load_net("net.prototxt"), {"scores": [project.weights["b"], np.zeros(3)]})
    expected = project.probabilities(model="b")
    close(score.log_loss, -np.log(expected[np.arange(10), project.labels]).mean())
    assert (score.accuracy, score.rows) == ((expected.argmax(1) == project.labels).mean(), 10)


def test_every_way_to_name_images_gets_the_nets_own_preprocessing(project):
    Path("root/list.txt").write_text("".join(f'"{name}" "{name.split("/")[0]}"\n' for name in project.names))
    model, files = predictor(), [Path("root", name) for name in project.names]
    for images in ("root", "root/list.txt", "db", files, project.images, list(project.images[..., None] * 1.0)):
        result = model.predict(images)
        close(result.values, project.probabilities())
        assert_array_equal(result.labels, project.labels if isinstance(images, str) else None)
    for image in (files[3], project.images[3], project.images[3, ..., None].repeat(3, axis=2)):
        close(model.predict(image).values, project.probabilities()[3:4])


def test_folders_are_labelled_by_the_nets_classes(project, caplog):
    shutil.rmtree("root/=cat")
    assert_array_equal(predictor().predict("root").labels, project.labels[3:])
    Path("root/eel").rename("root/eels")
    assert predictor().predict("root").labels is None
    assert "Did you mean 'eel'" in caplog.text


def test_images_need_no_database(project):
    shutil.rmtree("db")
    close(predictor().predict(project.images).values, project.probabilities())


def test_a_database_with_other_class_numbers_is_refused(project, run):
    shutil.rmtree("root/=cat")
    run("convert_imageset_compact root fewer")
    with pytest.raises(caffe.CaffeError, match="numbers its classes differently"):
        predictor().predict("fewer")


def test_several_weights_are_averaged(project):
    result = Predictor("net.prototxt", ["a.caffemodel", "b.caffemodel"]).predict()
    close(result.values, (project.probabilities() + project.probabilities(model="b")) / 2)


def test_passes_average_the_augmentation_of_training(project):
    plain, mirrored = project.probabilities(), project.probabilities(project.images[..., ::-1])
    result = predictor().predict(passes=32, seed=1)
    gap = mirrored - plain
    flips = ((result.values - plain) * gap).sum(1) / (gap**2).sum(1) * 32
    assert_allclose(flips, flips.round(), atol=0.01)
    assert flips.min() > 5 and flips.max() < 27 and len(set(flips.round())) > 2
    close(result.curve[-1].log_loss, result.score.log_loss)
    close(result.curve[7].log_loss, predictor().predict(passes=8, seed=1).score.log_loss)


def test_passes_depend_on_the_seed_and_not_on_the_batch_size(project):
    first = predictor().predict(passes=8, seed=1).values
    assert_array_equal(predictor().predict(passes=8, seed=1).values, first)
    close(predictor().predict("root", passes=8, seed=1, batch_size=10).values, first)
    assert not np.allclose(predictor().predict(passes=8, seed=2).values, first)


def test_passes_without_augmentation_say_so(project, caplog):
    assert len(predictor(transform="mirror: false crop_size: 0").predict(passes=8).curve) == 1
    assert "does not augment" in caplog.text


@pytest.mark.parametrize("workers", [2, 5])
def test_workers_that_share_the_batches_give_the_same_values(project, workers):
    whole, parts = predictor().predict(passes=3), []
    for worker in range(workers):
        with predictor().job(passes=3) as job:
            parts.append(job.run(job.share(worker, workers)))
            joined = job.join(parts) if len(parts) == workers else None
    assert_array_equal(joined.values, whole.values)
    close([score.log_loss for score in joined.curve], [score.log_loss for score in whole.curve])


def test_memory_does_not_hold_the_passes(project):
    model, images, peaks = predictor(), project.images.repeat(20, axis=0), []
    for passes in (2, 4, 100):
        tracemalloc.start()
        model.predict(images, passes, batch_size=200)
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[2] - peaks[1] < 100 * 200 * 3 * 4 / 2


def test_the_output_is_chosen_by_weight_name_or_index(project):
    project.write_net(more=SECOND_HEAD + 'layer { name: "z" type: "Power" bottom: "scores" top: "z" }')
    close(predictor().predict().values, project.probabilities())
    close(predictor(blob="side").predict().values, -project.scores())
    close(predictor(score_index=3).predict().values, project.scores())
    assert_array_equal(predictor(blob="side_loss").predict().values.argmax(1), project.scores().argmin(1))
    assert predictor(blob="side").predict().labels is None


def test_the_main_loss_has_the_default_weight(project):
    project.write_net(more=SECOND_HEAD)
    close(predictor().predict().values, project.probabilities())


def test_batch_statistics_do_not_tie_given_images_together(project):
    project.write_net(
        ('layer { name: "scores"', 'layer { name: "bn" type: "BN" bottom: "data" top: "data" } layer { name: "scores"')
    )
    weights = {"scores": [project.weights["a"], np.zeros(3)], "bn": list(np.array([[1.0], [0], [0], [1]]))}
    close(Predictor("net.prototxt", weights).predict(project.images[0]).values, project.probabilities()[:1])


def test_a_deploy_net_needs_to_be_told_its_transform(project):
    Path("net.prototxt").write_text(
        'input: "data" input_shape { dim: [8, 1, 4, 4] }'
        'layer { name: "scores" type: "InnerProduct" bottom: "data" top: "s" inner_product_param { num_output: 3 } }'
    )
    close(predictor(transform="mean_value: 128 scale: 0.01").predict("root").values, project.scores())
    with pytest.raises(caffe.CaffeError, match="how images are prepared"):
        predictor().predict("root")
    with pytest.raises(caffe.CaffeError, match="no data of its own"):
        predictor().predict()


def test_side_inputs_stay_in_step(project):
    h5py = pytest.importorskip("h5py")
    side = np.random.default_rng(1).normal(size=(10, 3))
    with h5py.File("side.h5", "w") as file:
        file["data"] = side
    project.write_net(
        more='layer { name: "side" type: "HDF5Data" top: "side" hdf5_data_param { source: "side.h5" batch_size: 4 } }'
        'layer { name: "sum" type: "Eltwise" bottom: "scores" bottom: "side" top: "sum" }'
    )
    close(predictor(blob="sum").predict().values, project.scores() + side)
    with pytest.raises(caffe.CaffeError, match="images alone cannot replace"):
        predictor(blob="sum").predict("root")
    with h5py.File("side.h5", "w") as file:
        file["data"] = side[:9]
    with pytest.raises(caffe.CaffeError, match="has 9 records"):
        predictor(blob="sum").predict()


def test_the_original_size_reaches_the_net(project):
    project.write_net(('top: "label"' + " include", 'top: "label" top: "size" include'))
    assert predictor(blob="size").predict([np.zeros((9, 7)), np.zeros((5, 6))]).values.tolist() == [[9, 7], [5, 6]]


def test_labels_are_checked_and_may_be_ignored(project):
    Path("root/list.txt").write_text("eel/7.png 2\neel/8.png 7\n")
    shutil.rmtree("db")
    with pytest.raises(caffe.CaffeError, match=r"'eel/8.png' .* has the label 7"):
        predictor().predict("root/list.txt")
    project.write_net(('top: "loss"', 'top: "loss" loss_param { ignore_label: 7 }'))
    assert predictor().predict("root/list.txt").score.rows == 1


def test_broken_weights_are_refused(project):
    with pytest.raises(caffe.CaffeError, match="NaN"):
        Predictor("net.prototxt", {"scores": [np.full((3, 16), np.nan), np.zeros(3)]}).predict()
    project.write_net(more='layer { name: "new" type: "PReLU" bottom: "scores" top: "new" }')
    with pytest.raises(caffe.CaffeError, match="'new' got no weights"):
        predictor(blob="new").predict()
