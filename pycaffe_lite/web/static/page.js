"use strict";
// Names from the user's files reach the page only as text nodes, never as markup.

const POLL_MS = 400;
const $ = (id) => document.getElementById(id);
const form = $("order");
const fields = form.elements;
const page = { model: null, question: 0, isRunning: false, shownRuns: "", group: null, timer: null };

function element(tag, properties, ...children) {
  const node = Object.assign(document.createElement(tag), properties);
  node.append(...children);
  return node;
}

function say(id, text, isError = false) {
  Object.assign($(id), { textContent: text, className: isError ? "error" : "", hidden: !text });
}

async function call(path, body) {
  const headers = { "X-Token": location.hash.slice(1), "Content-Type": "application/json" };
  const response = await fetch(`api/${path}`, { method: body ? "POST" : "GET", headers, body: JSON.stringify(body) }).catch(() => {
    throw new Error("The page's server has ended. Start `pycaffe-lite ui` again.");
  });
  if (!response.ok) throw new Error((await response.json().catch(() => ({}))).error ?? response.statusText);
  return response;
}

const ask = async (path, body) => (await call(path, body)).json();

/** An event handler whose failure is shown at the top of the page. */
const reporting = (action) => async (event) => {
  try {
    await action(event);
    say("problem", "");
  } catch (error) {
    say("problem", error.message, true);
    $("problem").scrollIntoView({ block: "nearest" });
  }
};

const count = (number) => number.toLocaleString("en", { notation: "compact", maximumSignificantDigits: 3 });
const digits = (number) => number.toLocaleString("en", { maximumSignificantDigits: 3 });
const size = (bytes) => (bytes < 1e6 ? `${digits(bytes / 1e3)} kB` : `${digits(bytes / 1e6)} MB`);
const radioOf = (method) => [...fields.method].find((radio) => radio.value === method);

function currentOrder() {
  const order = Object.fromEntries(new FormData(form));
  const steps = fields.method.value === "int8" ? 0 : +(order.steps ?? 0);
  return { ...order, scale: +order.scale, amount: order.amount / 100, steps, rate: +order.rate };
}

// Step 1: the model.

async function listFiles() {
  const files = await ask("files");
  $("folder").textContent = files.folder;
  for (const select of form.querySelectorAll("[data-files]")) {
    const [chosen, names] = [select.value, files[select.dataset.files]];
    select.replaceChildren(new Option(select.dataset.none, ""), ...names.map((name) => new Option(name, name)));
    select.value = names.includes(chosen) ? chosen : "";
  }
  if (!files.nets.length) say("summary", "This folder has no .prototxt file. Copy a model in, and reload the page.");
}

/** The weights with the net's name, or else the only ones beside it. */
function likelyWeights(net) {
  const place = (name) => name.slice(0, name.lastIndexOf("/") + 1);
  const beside = [...fields.weights.options].map((option) => option.value).filter((name) => name && place(name) === place(net));
  return beside.find((name) => name === net.replace(/\.\w+$/, ".caffemodel")) ?? (beside.length === 1 ? beside[0] : "");
}

async function describe() {
  const question = ++page.question;
  page.model = null;
  $("layers").hidden = true;
  say("summary", fields.net.value && "Reading the model…");
  showControls();
  if (!fields.net.value) return;
  const answer = await ask("describe", currentOrder());
  if (question !== page.question) return;
  if (!answer.result) return say("summary", answer.error ?? "", true);
  page.model = answer.result;
  showLayers(page.model);
  showControls();
}

function showLayers({ layers, trains, tests }) {
  const total = (cost) => layers.reduce((sum, layer) => sum + layer[cost], 0);
  const bar = (layer, cost) => {
    const cell = element("td", { className: "number bar" }, layer[cost] ? count(layer[cost]) : "");
    cell.style.setProperty("--share", `${(100 * layer[cost]) / (total(cost) || 1)}%`);
    return cell;
  };
  const row = (layer) => {
    const words = [layer.name, layer.type, layer.shape.join(" × ")].map((text) => element("td", {}, text));
    return element("tr", {}, ...words, bar(layer, "parameters"), bar(layer, "operations"));
  };
  $("layers").tBodies[0].replaceChildren(...layers.map(row));
  $("layers").hidden = false;
  const sentences = [
    `${count(total("parameters"))} parameters, which set its size, and ${count(total("operations"))} operations an image, which set its time.`,
    tests ? "" : "Choose test data to see its accuracy.",
    trains ? "" : "Choose training data to retrain it.",
  ];
  say("summary", sentences.join(" "));
}

// Step 2: the method, and the run.

function showControls() {
  const group = radioOf(fields.method.value).closest("fieldset");
  if (group.dataset.share && group !== page.group) [fields.amount.value, page.group] = [group.dataset.default, group];
  $("pruning").hidden = !group.dataset.share;
  $("share").textContent = `${fields.amount.value}% of the ${group.dataset.share}`;
  fields.steps.disabled = page.model?.trains === false;
  $("start").disabled = page.isRunning || !page.model;
  $("cancel").hidden = $("progress").hidden = !page.isRunning;
}

async function show({ job, runs }) {
  const hasJustEnded = page.isRunning && !job?.stage;
  page.isRunning = Boolean(job?.stage);
  if (job?.total) {
    $("progress").value = job.done / job.total;
    say("status", `${job.stage}: step ${job.done} of ${job.total}, with a loss of ${digits(job.loss)}`);
  } else if (job) {
    $("progress").removeAttribute("value");
    const ending = job.cancelled ? "Cancelled." : ["Done.", ...(job.result?.notes ?? [])].join(" ");
    say("status", job.error ?? (job.stage ? `${job.stage}…` : ending), Boolean(job.error));
  }
  showControls();
  showRuns(runs);
  clearTimeout(page.timer);
  if (page.isRunning) page.timer = setTimeout(reporting(poll), POLL_MS);
  if (hasJustEnded) await listFiles();
}

const poll = async () => show(await ask("runs"));

// Step 3: the results.

function whatWasDone({ method, amount, steps }) {
  const radio = radioOf(method);
  const [name, share] = [radio?.nextElementSibling.textContent ?? method, radio?.closest("fieldset").dataset.share];
  const retrained = steps ? `${steps} steps of retraining` : "no retraining";
  return share ? `${name}, ${Math.round(amount * 100)}% of the ${share}, ${retrained}` : name;
}

function change(before, after, better, worse) {
  const factor = Math.max(before / after, after / before);
  return factor < 1.1 ? "about the same" : `${factor.toFixed(1)}× ${after < before ? better : worse}`;
}

function runRow(run) {
  const { before, after, order } = run;
  const cell = (className, text, note) => element("td", { className }, text, element("small", {}, note));
  const button = (text, action) => element("button", { type: "button", onclick: reporting(() => action(run)) }, text);
  const points = 100 * (after.accuracy - before.accuracy);
  return element(
    "tr",
    {},
    element("td", {}, run.number),
    cell("", whatWasDone(order), `from ${order.weights || `${order.net}, untrained`}`),
    after.accuracy === null
      ? cell("number", "–", "no test data")
      : cell("number", `${(100 * after.accuracy).toFixed(2)}%`, `${points < 0 ? "−" : "+"}${Math.abs(points).toFixed(2)} points`),
    cell("number", size(after.bytes), change(before.bytes, after.bytes, "smaller", "larger")),
    cell("number", `${digits(1e3 * after.seconds)} ms`, change(before.seconds, after.seconds, "faster", "slower")),
    element("td", { className: "number" }, button("Shrink further", startFrom), button("Download", download)),
  );
}

function showRuns(runs) {
  if (page.shownRuns === JSON.stringify(runs)) return;
  page.shownRuns = JSON.stringify(runs);
  $("results").hidden = !runs.length;
  $("runs").tBodies[0].replaceChildren(...runs.map(runRow));

  const scored = runs.filter((run) => run.after.accuracy !== null);
  const isOriginal = ({ weights }) => weights && !runs.some((run) => weights.startsWith(`${run.folder}/`));
  const originals = new Map(scored.filter((run) => isOriginal(run.order)).map((run) => [run.order.weights, run.before]));
  const models = [
    ...[...originals].map(([title, figures]) => ({ title, figures })),
    ...scored.map((run) => ({ title: whatWasDone(run.order), figures: run.after, label: run.number })),
  ];
  const against = (cost) => models.map((model) => ({ ...model, x: cost(model.figures), y: 100 * model.figures.accuracy }));
  $("charts").replaceChildren();
  if (!scored.length) return;
  $("charts").append(
    element("p", {}, "Higher and further left is better. A ring is a model that you started from."),
    scatter(against((figures) => figures.bytes / 1e3), "file size (kB)"),
    scatter(against((figures) => figures.seconds * 1e3), "time for a batch (ms)"),
  );
}

async function startFrom(run) {
  [fields.net.value, fields.weights.value] = [`${run.folder}/model.prototxt`, `${run.folder}/model.caffemodel`];
  fields.train_data.value = fields.test_data.value = "";
  form.scrollIntoView();
  await describe();
}

async function download(run) {
  const href = URL.createObjectURL(await (await call(`runs/${run.number}`)).blob());
  element("a", { href, download: `run-${run.number}.zip` }).click();
  setTimeout(() => URL.revokeObjectURL(href), 60_000);
}

fields.net.onchange = () => (fields.weights.value = likelyWeights(fields.net.value));
$("model").onchange = reporting(describe);
$("method").oninput = showControls;
$("cancel").onclick = reporting(async () => show(await ask("cancel", {})));
form.onsubmit = reporting(async (event) => {
  event.preventDefault();
  await show(await ask("runs", currentOrder()));
});
window.onhashchange = () => location.reload();
reporting(() => Promise.all([listFiles(), poll()]))();
