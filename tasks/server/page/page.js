// Users' text and label names enter the page only as text nodes, never as HTML.

const $ = (id) => document.getElementById(id);
const LABELS_IN_LEGEND = 24;
// Drawing more would freeze the page.
const MOST_WORDS = 1_000;
const MOST_CHARACTERS = 20_000;
const PURPOSES = {
  entities: "finds entities",
  tagging: "tags each word",
  classification: "gives one label",
  multilabel: "gives any number of labels",
  regression: "gives a number",
  treebank: "gives each word its lemma, its tags and its head",
  span_pair: "gives one label to two spans. Put each in [brackets]",
  stance: "says which side a text takes",
};

let tasks; // what GET /model says of each
let language;
let names = []; // of their labels, or of their types of entity
let pending; // aborts the request that is under way

function element(tag, properties, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children.flat());
  return made;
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
const note = (text) => element("p", { className: "note" }, text);
const label = (name, ...more) =>
  coloured(element("span", { className: "label", dir: "ltr" }, element("bdi", {}, name), more), name);

// Each view gives what to show, and a sentence that says it for a screen reader too.

function entitiesView(records, text) {
  const characters = Array.from(text); // the offsets count code points, and JavaScript does not
  const between = (start, end) => characters.slice(start, end).join("");
  const entities = records.flatMap((record) => record.entities);
  const passage = element("p", { className: "passage", dir: "auto", lang: language });
  let at = 0;
  for (const entity of entities.filter((entity) => entity.char_end <= MOST_CHARACTERS)) {
    // Two entities can lie in one written token, such as "del" for "de el".
    const words = between(Math.max(at, entity.char_start), entity.char_end);
    const mark = element("mark", {}, words, label(entity.type, "\u00a0", score(entity.score)));
    passage.append(between(at, entity.char_start), coloured(mark, entity.type));
    at = entity.char_end;
  }
  passage.append(between(at, MOST_CHARACTERS));
  const summary = `Found ${count(entities.length, "entity", "entities")}.`;
  return [[...partNote(characters.length, MOST_CHARACTERS, "characters"), passage], summary];
}

function partNote(size, most, unit) {
  const text = `Only the first ${count(most, unit, unit)} of ${size.toLocaleString("en")} are shown.`;
  return size > most ? [note(text)] : [];
}

// `draw` is given a sentence's record, and those of its words that there is room for.
function wordsView(records, draw, verb) {
  const sentences = [];
  let words = 0;
  for (const record of records) {
    if (words < MOST_WORDS) sentences.push(draw(record, record.tokens.slice(0, MOST_WORDS - words)));
    words += record.tokens.length;
  }
  const summary = `${verb} ${count(words, "word", "words")}.`;
  return [[...partNote(words, MOST_WORDS, "words"), ...sentences], summary];
}

function tagged({ tags, tag_scores }, words) {
  const items = words.map((token, n) => {
    const word = element("span", { className: "word", lang: language }, token);
    const item = element("li", {}, element("span", {}, word, label(tags[n]), score(tag_scores[n])));
    item.dataset.letter = token.match(/[\p{L}\p{N}]/u) ?? "";
    return item;
  });
  return element("ol", { className: "sentence", dir: "auto" }, items);
}

function tree({ tokens, lemmas, upos, feats, heads, deprels, arc_scores }, words) {
  const word = (text) => element("bdi", { lang: language }, text);
  const row = (tag, cells) =>
    element("tr", {}, cells.map(([main, ...under]) => element(tag, {}, main, element("small", {}, under))));
  const rows = words.map((token, n) => {
    const head = heads[n] ? [`${heads[n]}\u00a0`, word(tokens[heads[n] - 1])] : [];
    const arc = label(deprels[n], " ", score(arc_scores[n]));
    const features = feats[n] === "_" ? "" : feats[n].replaceAll("|", " ");
    return row("td", [[n + 1], [word(token), word(lemmas[n])], [arc, ...head], [upos[n], features]]);
  });
  const header = row("th", [[""], ["Word", "Lemma"], ["Relation", "Head"], ["Tag", "Features"]]);
  return element("table", { className: "tree" }, header, rows);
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
  const chance = `Within ${rounded(margin)} of the truth, with a probability of ${percent(share)}.`;
  const shown = [element("p", { className: "number" }, rounded(number)), note(chance)];
  return [shown, `The number is ${rounded(number)}.`];
}

function view(records, text) {
  const [first] = records;
  if (!first) return [[], "The text has no words."];
  if (first.entities) return entitiesView(records, text);
  if (first.heads) return wordsView(records, tree, "Parsed");
  if (first.tags) return wordsView(records, tagged, "Tagged");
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
  const title = `${task.task} (${task.system}): ${PURPOSES[task.kind] ?? task.kind}`;
  return task.task ? [element("li", { className: "task" }, title), ...items] : items;
}

// This is asked again and again, since the server may have been restarted with another model.
async function describe(signal) {
  const model = await ask("model", { signal });
  const served = Object.values(model.tasks ?? [model]);
  if (JSON.stringify(served) === JSON.stringify(tasks)) return;
  tasks = served;
  language = tasks[0].language.replaceAll("_", "-");
  names = tasks.flatMap(namesOf);
  const pairs = tasks.filter((task) => task.takes_pairs).length;
  const what = pairs === tasks.length ? "pairs of texts" : "text";
  document.title = $("name").textContent = tasks[0].bundle || "Try the model";
  $("about").textContent = `A model for ${what} in ${languageName(language)}.`;
  $("legend").replaceChildren(...tasks.flatMap(legend));
  $("text").lang = $("second").lang = language;
  $("pair").hidden = $("second").disabled = !pairs;
  $("second").required = pairs === tasks.length;
  $("output").hidden = true; // it was the last model's
  if ($("cancel").hidden) show({});
}

// The first text alone is for the tasks that take one, and both together for those that take a pair.
function items(text) {
  const second = !$("second").disabled && $("second").value;
  const single = tasks.some((task) => !task.takes_pairs) ? [text] : [];
  return second ? [...single, [text, second]] : single;
}

function views(records, text) {
  if (tasks.length === 1) return view(records, text);
  const sections = tasks.flatMap(({ task }) => {
    const own = records.filter((record) => record.task === task);
    const [shown, summary] = own.length ? view(own, text) : [[], "This text is not for it."];
    return [element("h2", {}, task), ...(shown.length ? shown : [note(summary)])];
  });
  return [sections, `Answered for ${tasks.length} tasks.`];
}

function show({ status = "", error = "", isBusy = false }) {
  $("status").textContent = status;
  $("error").textContent = error;
  $("cancel").hidden = !isBusy;
  $("output").ariaBusy = isBusy;
  if (error) $("output").hidden = true;
}

async function predict() {
  pending?.abort();
  const { signal } = (pending = new AbortController());
  const text = $("text").value;
  show({ status: "Working…", isBusy: true });
  try {
    await describe(signal);
    if (!$("form").reportValidity()) return show({});
    const body = JSON.stringify({ texts: items(text) });
    const headers = { "Content-Type": "application/json" };
    const answer = await ask("predict", { method: "POST", headers, body, signal });
    const [shown, status] = views(answer.predictions, text);
    const json = JSON.stringify(answer, null, 2);
    $("result").replaceChildren(...shown);
    $("json").replaceChildren(...partNote(json.length, MOST_CHARACTERS, "characters"), json.slice(0, MOST_CHARACTERS));
    $("output").hidden = false;
    show({ status });
    $("status").scrollIntoView({ block: "nearest" });
  } catch (error) {
    if (!signal.aborted) show({ error: error.message });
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
$("cancel").addEventListener("click", () => {
  pending.abort();
  $("output").hidden = true;
  show({ status: "Cancelled." });
  $("text").focus();
});
const refresh = () => describe().catch((error) => tasks ?? show({ error: error.message }));
window.addEventListener("focus", refresh);
refresh();
