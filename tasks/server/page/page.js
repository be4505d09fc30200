// Users' text and label names enter the page only as text nodes, never as HTML.

const $ = (id) => document.getElementById(id);
const LABELS_IN_LEGEND = 24;
const PURPOSES = {
  entities: "It finds entities",
  tagging: "It tags each word",
  classification: "It gives one label",
  multilabel: "It gives any number of labels",
  regression: "It gives a number",
  treebank: "It gives each word its lemma, its tags and its head",
  span_pair: "It gives one label to two spans. Put each in [brackets]",
  stance: "It says which side a text takes",
};

let tasks; // what GET /model says of each, with its name
let language;
let names = []; // of their labels, or of their types of entity
let pending; // aborts the request that is under way

function element(tag, properties, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  return fill(made, children.flat());
}

function fill(parent, children) {
  parent.replaceChildren();
  for (const child of children) parent.append(child); // there may be too many to spread
  return parent;
}

function coloured(node, name) {
  // Steps of the golden angle keep any number of hues apart.
  node.style.setProperty("--hue", (250 + 137.5 * names.indexOf(name)) % 360);
  return node;
}

const percent = (share) => `${Math.round(100 * share)}%`;
const count = (n, one, many) => `${n.toLocaleString("en")} ${n === 1 ? one : many}`;
const rounded = (n) => String(Math.abs(n) < 1000 ? Number(n.toPrecision(3)) : Math.round(n));
const score = (share) => element("span", { className: "score", dir: "ltr" }, percent(share));
const label = (name, ...more) =>
  coloured(element("span", { className: "label", dir: "ltr" }, element("bdi", {}, name), more), name);

// Each view gives what to show, and a sentence that says it for a screen reader too.

function entitiesView(records, text) {
  const characters = Array.from(text); // the offsets count code points, and JavaScript does not
  const between = (start, end) => characters.slice(start, end).join("");
  const entities = records.flatMap((record) => record.entities);
  const passage = element("p", { className: "passage", dir: "auto", lang: language });
  let at = 0;
  for (const entity of entities) {
    // Two entities can lie in one written token, such as "del" for "de el".
    const words = between(Math.max(at, entity.char_start), entity.char_end);
    const mark = element("mark", {}, words, label(entity.type, "\u00a0", score(entity.score)));
    passage.append(between(at, entity.char_start), coloured(mark, entity.type));
    at = entity.char_end;
  }
  passage.append(between(at));
  return [[passage], `Found ${count(entities.length, "entity", "entities")}.`];
}

function tagsView(records) {
  const sentences = records.map(({ tokens, tags, tag_scores }) => {
    const words = tokens.map((token, n) => {
      const word = element("span", { className: "word", lang: language }, token);
      return element("li", {}, word, label(tags[n]), score(tag_scores[n]));
    });
    return element("ol", { className: "sentence", dir: "auto" }, words);
  });
  const words = records.reduce((sum, record) => sum + record.tokens.length, 0);
  return [sentences, `Tagged ${count(words, "word", "words")}.`];
}

function treesView(records) {
  const tables = records.map(({ tokens, lemmas, upos, feats, heads, deprels, arc_scores }) => {
    const word = (text) => element("bdi", { lang: language }, text);
    const row = (tag, cells) => element("tr", {}, cells.map((cell) => element(tag, {}, cell)));
    const rows = tokens.map((token, n) => {
      const head = heads[n] ? [`${heads[n]}\u00a0`, word(tokens[heads[n] - 1])] : "";
      const tags = [upos[n], element("small", {}, feats[n] === "_" ? "" : feats[n].replaceAll("|", " "))];
      const arc = label(deprels[n], "\u00a0", score(arc_scores[n]));
      return row("td", [String(n + 1), word(token), word(lemmas[n]), tags, head, arc]);
    });
    const header = row("th", ["", "Word", "Lemma", "Tags", "Head", "Relation"]);
    return element("div", { className: "tree", tabIndex: 0 }, element("table", {}, header, rows));
  });
  return [tables, `Parsed ${count(records.length, "sentence", "sentences")}.`];
}

function labelsView(labels, scores) {
  if (!labels.length) return [[], "No label applies."];
  const ranked = labels.map((name, n) => [name, scores[n]]).sort((a, b) => b[1] - a[1]);
  const rows = ranked.map(([name, share]) => {
    const bar = element("span", { className: "bar" });
    bar.style.setProperty("--share", percent(share));
    return element("li", {}, label(name), bar, score(share));
  });
  const said = ranked.map(([name]) => `\u2068${name}\u2069`).join(", "); // isolated, as in <bdi>
  const summary = `${labels.length === 1 ? "The label is" : "The labels are"} ${said}.`;
  return [[element("ul", { className: "ranking" }, rows)], summary];
}

function numberView({ label: number, score: share, margin }) {
  const note = `Within ${rounded(margin)} of the truth, with a probability of ${percent(share)}.`;
  const shown = [
    element("p", { className: "number" }, rounded(number)),
    element("p", { className: "note" }, note),
  ];
  return [shown, `The number is ${rounded(number)}.`];
}

function view(records, text) {
  const [first] = records;
  if (!first) return [[], "The text has no words."];
  if (first.entities) return entitiesView(records, text);
  if (first.heads) return treesView(records);
  if (first.tags) return tagsView(records);
  if (first.labels) return labelsView(first.labels, first.label_scores);
  if (typeof first.label === "number") return numberView(first);
  return labelsView([first.label], [first.score]);
}

async function ask(path, options) {
  const response = await fetch(path, options).catch(() => {
    throw new Error("The server did not answer. Is it still running?");
  });
  const body = await response.json().catch(() => null);
  if (response.ok && body) return body;
  throw new Error(body?.detail ?? `The server answered with status ${response.status}.`);
}

function languageName(code) {
  try {
    return new Intl.DisplayNames("en", { type: "language" }).of(code);
  } catch {
    return code;
  }
}

function namesOf({ kind, labels }) {
  if (kind !== "entities") return labels;
  return [...new Set(labels.filter((tag) => tag !== "O").map((tag) => tag.slice(2)))];
}

function legend(task) {
  const own = namesOf(task);
  const items = own.slice(0, LABELS_IN_LEGEND).map((name) => element("li", {}, label(name)));
  if (own.length > items.length) {
    items.push(element("li", {}, `and ${own.length - items.length} more`));
  }
  const title = `${task.name}: ${(PURPOSES[task.kind] ?? "").replace("It ", "")}`;
  return tasks.length > 1 ? [element("li", { className: "task" }, title), ...items] : items;
}

async function describe() {
  const model = await ask("model");
  tasks = Object.entries(model.tasks ?? { "": model }).map(([name, task]) => ({ name, ...task }));
  language = tasks[0].language.replaceAll("_", "-");
  names = tasks.flatMap(namesOf);
  const pairs = tasks.filter((task) => task.takes_pairs).length;
  const what = pairs === tasks.length ? "pairs of texts" : "text";
  const purpose = tasks.length > 1 ? `It has ${tasks.length} tasks` : PURPOSES[model.kind];
  $("about").textContent = `A model for ${what} in ${languageName(language)}. ${purpose ?? ""}.`;
  fill($("legend"), tasks.flatMap(legend));
  $("text").lang = $("second").lang = language;
  $("pair").hidden = $("second").disabled = !pairs;
  $("second").required = pairs === tasks.length;
}

// The first text alone is for the tasks that take one, and both together for those that take a pair.
function items(text, second) {
  const single = tasks.some((task) => !task.takes_pairs) ? [text] : [];
  return second ? [...single, [text, second]] : single;
}

function views(records, text) {
  if (tasks.length === 1) return view(records, text);
  const sections = tasks.flatMap(({ name }) => {
    const own = records.filter((record) => record.task === name);
    const [shown, summary] = own.length ? view(own, text) : [[], "This text is not for it."];
    const note = shown.length ? [] : [element("p", { className: "note" }, summary)];
    return [element("h2", {}, name), ...shown, ...note];
  });
  return [sections, `Answered for ${tasks.length} tasks.`];
}

function showError(error) {
  $("error").textContent = error.message;
  $("status").textContent = "";
  $("output").hidden = true;
}

async function predict() {
  pending?.abort();
  const { signal } = (pending = new AbortController());
  $("error").textContent = "";
  $("status").textContent = "Working…";
  $("output").ariaBusy = "true";
  try {
    if (!tasks) await describe();
    const text = $("text").value;
    const body = JSON.stringify({ texts: items(text, $("second").value) });
    const headers = { "Content-Type": "application/json" };
    const answer = await ask("predict", { method: "POST", headers, body, signal });
    const [shown, summary] = views(answer.predictions, text);
    fill($("result"), shown);
    $("json").textContent = JSON.stringify(answer, null, 2);
    $("status").textContent = summary;
    $("output").hidden = false;
    $("output").ariaBusy = "false";
    $("status").scrollIntoView({ block: "nearest" });
  } catch (error) {
    if (!signal.aborted) showError(error);
  }
}

$("form").addEventListener("submit", (event) => {
  event.preventDefault();
  predict();
});
$("form").addEventListener("keydown", (event) => {
  if (event.key === "Enter" && (event.ctrlKey || event.metaKey) && !event.isComposing) {
    event.preventDefault();
    $("form").requestSubmit();
  }
});
describe().catch(showError);
