"use strict";

function shape(tag, attributes, ...children) {
  const node = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) node.setAttribute(name, value);
  node.append(...children);
  return node;
}

/** Round ticks that cover low to high, and the pixel of any value. */
function axis(low, high, from, to) {
  const rough = (high - low) / 5;
  const power = 10 ** Math.floor(Math.log10(rough));
  const step = power * [1, 2, 5, 10].find((factor) => factor * power >= rough);
  const [first, last] = [Math.floor(low / step), Math.ceil(high / step)];
  const ticks = Array.from({ length: last - first + 1 }, (_, index) => +((first + index) * step).toPrecision(6));
  return { ticks, pixel: (value) => from + ((value / step - first) / (last - first)) * (to - from) };
}

/** Accuracy, in percent, against a cost. A point has x, y, a title, and a label unless it is an original. */
function scatter(points, costName) {
  const [left, right, top, bottom] = [58, 580, 16, 200];
  const accuracies = points.map((point) => point.y);
  const x = axis(0, Math.max(...points.map((point) => point.x)), left, right);
  const y = axis(Math.max(Math.min(...accuracies) - 0.3, 0), Math.min(Math.max(...accuracies) + 0.3, 100), bottom, top);
  return shape(
    "svg",
    { viewBox: "0 0 600 244", role: "img", "aria-label": `Accuracy against ${costName}` },
    ...y.ticks.flatMap((tick) => [
      shape("line", { x1: left, x2: right, y1: y.pixel(tick), y2: y.pixel(tick) }),
      shape("text", { x: left - 13, y: y.pixel(tick), class: "right" }, `${tick}%`),
    ]),
    ...x.ticks.map((tick) => shape("text", { x: x.pixel(tick), y: bottom + 16 }, tick.toLocaleString("en"))),
    shape("text", { x: (left + right) / 2, y: bottom + 35 }, `Accuracy against ${costName}`),
    ...points.map((point) =>
      shape(
        "g",
        { class: point.label ? "point" : "original", transform: `translate(${x.pixel(point.x)} ${y.pixel(point.y)})` },
        shape("title", {}, point.title),
        shape("circle", { r: point.label ? 10 : 7 }),
        shape("text", {}, point.label ?? ""),
      ),
    ),
  );
}
