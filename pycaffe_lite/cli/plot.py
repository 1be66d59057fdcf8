"""pycaffe-lite plot"""

from pycaffe_lite.cli.command import BaseCommand, argument, flag


class Command(BaseCommand):
    """Draw the curves of one or more training runs, and mark each test's best result.

    Example:
      pycaffe-lite plot snapshots/lenet_metrics.csv --output=curves.png
    """

    metrics: list[str] = argument("The PREFIX_metrics.csv files that training wrote.")
    output: str = flag("The picture to write: .png, .svg, .pdf or .jpg.", "curves.png")
    metric: list[str] = flag("Draw only these, such as accuracy or total_loss.", [])

    def run(self) -> None:
        from pycaffe_lite.predict.curves import by_panel, draw_curves, read_curves

        panels = by_panel(read_curves(self.metrics), self.metric)
        draw_curves(panels, self.output)
        for curve in (curve for curves in panels.values() for curve in curves):
            if best := curve.best():
                print(f"{curve.run}: the best {curve.net} {curve.name} is {best[1]:.4g}, at iteration {best[0]}")
