from pathlib import Path

import pytest

from pycaffe_lite.formats.images import read_image
from pycaffe_lite.predict.curves import by_panel, read_curves

pytest.importorskip("matplotlib")

METRICS = """iteration,net,name,value
0,train,total_loss,nan
0,train,lr,0.1
0,test,total_loss,2
0,test,loss,2
0,test,'=hits$,0.1
10,test,total_loss,0.5
10,test,loss,0.5
10,test,'=hits$,0.6
20,test,total_loss,0.7
20,test,loss,0.7
20,test,'=hits$,0.8
"""


def test_the_best_is_the_lowest_loss_and_the_highest_of_the_rest(run):
    Path("one_metrics.csv").write_text(METRICS)
    Path("two.csv").write_text(METRICS.replace(",", ";").replace("0.5", "0,9"))
    assert list(by_panel(read_curves(["two.csv"]))) == ["total_loss", "=hits$", "lr"]
    report = run("plot one_metrics.csv two.csv")
    assert "one: the best test total_loss is 0.5, at iteration 10" in report
    assert "two: the best test total_loss is 0.7, at iteration 20" in report
    assert "one: the best test =hits$ is 0.8, at iteration 20" in report
    assert read_image("curves.png", 1).std() > 0
    assert "Did you mean 'total_loss'" in run("plot two.csv --metric=totl_loss", 1)


def test_it_reads_what_training_writes(project, run):
    Path("solver").write_text(
        'net: "net.prototxt" base_lr: 0.1 lr_policy: "fixed" max_iter: 4 display: 1 test_interval: 2 '
        'snapshot_prefix: "run" solver_mode: CPU'
    )
    project.write_net(("num_output: 3", 'num_output: 3 weight_filler { type: "xavier" }'))
    run("train --solver=solver")
    assert "the best test accuracy" in run("plot run_metrics.csv --outfile=curves.svg")
    Path("other.csv").write_text("1,2\n")
    assert "lacks the columns" in run("plot other.csv", 1)
