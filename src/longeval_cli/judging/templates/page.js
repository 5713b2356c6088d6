"use strict";
const $ = id => document.getElementById(id);
const sheet = JSON.parse($("sheet").textContent);
const pairs = sheet.pairs;
const buttons = [...$("grades").children];
const number = count => count.toLocaleString("en");

// Progress is a list of steps, [pair, grade]. The grades follow from it, and undo drops the last.

let steps = [];
let grades = [];
let at = 0; // the pair on show; pairs.length is the end
let stored = true;
let saved = true;

function replay() {
  grades = pairs.map(pair => pair.grade);
  for (const [pair, grade] of steps) grades[pair] = grade;
}

// Another tab may have added steps, so every change starts here.
function recall() {
  try {
    if (stored) steps = JSON.parse(localStorage.getItem(sheet.key)) ?? [];
  } catch {
    stored = false;
  }
  replay();
}

function remember() {
  try {
    localStorage.setItem(sheet.key, JSON.stringify(steps));
    stored = true;
  } catch {
    stored = false;
  }
  replay();
}

function change(edit) {
  recall();
  edit();
  remember();
  saved = false;
}

function ungradedAfter(pair) {
  const later = grades.indexOf("", pair + 1);
  const found = later < 0 ? grades.indexOf("") : later;
  return found < 0 ? pairs.length : found;
}

// Marking the query's words

// Scripts that write no spaces, or join particles to words: a query's word counts wherever it is.
const JOINED = ["Han", "Hiragana", "Katakana", "Hangul", "Thai", "Lao", "Khmer", "Myanmar", "Tibetan"]
  .map(script => `\\p{sc=${script}}`).join("") + "ー";
const WORD = new RegExp(`(?:(?![${JOINED}])[\\p{L}\\p{N}\\p{M}])+`, "gu");
const RUN = new RegExp(`[${JOINED}]+`, "gu");
const unmarked = new Set(sheet.unmarked);
const segmenter = Intl.Segmenter && new Intl.Segmenter(undefined, { granularity: "word" });
const fold = word => word.normalize("NFKD").replace(/[\u0300-\u036f]/g, "").toLowerCase();

// The same word, but for a short ending.
function alike(one, other) {
  const [short, long] = one.length < other.length ? [one, other] : [other, one];
  const ending = short.length < 3 ? 0 : short.length === 3 ? Number(long.endsWith("s")) : 3;
  return long.startsWith(short) && long.length - short.length <= ending;
}

function marked(text, query) {
  const all = (query.match(WORD) ?? []).map(fold);
  const telling = all.filter(word => !unmarked.has(word));
  const words = telling.length ? telling : all;
  const spans = [...text.matchAll(WORD)]
    .filter(([found]) => {
      const folded = fold(found);
      return words.some(word => unmarked.has(folded) ? word === folded : alike(word, folded));
    })
    .map(found => [found.index, found.index + found[0].length]);
  const parts = (query.match(RUN) ?? [])
    .flatMap(run => segmenter ? [...segmenter.segment(run)].map(part => part.segment) : [run])
    .filter(part => !/^\p{sc=Hiragana}$/u.test(part)); // a particle
  for (const part of new Set(parts)) {
    for (let start = -1; (start = text.indexOf(part, start + 1)) >= 0;) {
      spans.push([start, start + part.length]);
    }
  }
  const nodes = document.createDocumentFragment();
  let done = 0;
  for (const [start, end] of spans.sort((a, b) => a[0] - b[0] || b[1] - a[1])) {
    if (end <= done) continue;
    nodes.append(text.slice(done, start), element("mark", "", text.slice(Math.max(start, done), end)));
    done = end;
  }
  nodes.append(text.slice(done));
  return nodes;
}

// Drawing. Users' text only ever becomes text nodes.

function element(tag, className, ...content) {
  const made = Object.assign(document.createElement(tag), { className });
  made.append(...content);
  return made;
}

function showPair({ query, texts, document: id }) {
  const isNew = $("query").textContent !== query;
  $("new").hidden = !isNew;
  if (isNew) $("query").textContent = query; // a screen reader reads only what changes
  $("place").textContent = `Pair ${number(at + 1)}`;
  const fields = sheet.fields.map((name, n) => [name, texts[n]]).filter(([, text]) => text.trim());
  const blocks = fields.flatMap(([name, text]) => {
    const block = element("p", name === "title" ? "text title" : "text", marked(text, query));
    block.dir = "auto";
    return fields.length > 1 && name !== "title" ? [element("h2", "label", name), block] : [block];
  });
  if (!fields.length) blocks.push(element("p", "text", "The sheet has no text for this document."));
  $("document").replaceChildren(...blocks, element("p", "label", "Document ", element("bdi", "", id)));
}

function show(pair, said = "") {
  at = pair;
  const ended = at === pairs.length;
  const graded = grades.filter(Boolean).length;
  $("count").textContent = `${number(graded)} of ${number(pairs.length)} graded`;
  Object.assign($("progress"), { max: pairs.length || 1, value: graded });
  $("forgetful").hidden = stored;
  $("said").textContent = said;
  $("pair").hidden = ended;
  $("end").hidden = !ended;
  for (const button of buttons) {
    button.disabled = ended;
    button.setAttribute("aria-pressed", button.value === grades[at]);
  }
  $("previous").disabled = at === 0;
  $("next").disabled = ended;
  $("undo").disabled = $("clear").hidden = !steps.length;
  if (ended) $("finish").focus();
  else showPair(pairs[at]);
  scrollTo(0, 0);
}

// Actions

for (const button of buttons) {
  button.onclick = () => {
    change(() => steps.push([at, button.value]));
    show(ungradedAfter(at), `Pair ${number(at + 1)}: ${button.querySelector("b").textContent}`);
  };
}
$("undo").onclick = () => {
  let pair;
  change(() => ([pair] = steps.pop() ?? [ungradedAfter(-1)]));
  show(pair, "The last grade is undone.");
};
$("previous").onclick = () => show(at - 1);
$("next").onclick = () => show(at + 1 < pairs.length ? at + 1 : ungradedAfter(at));
$("explain").onclick = () => $("help").showModal();
$("clear").onclick = () => {
  if (!confirm("Clear every grade that you gave on this page? This cannot be undone.")) return;
  change(() => (steps = []));
  show(ungradedAfter(-1));
};
$("save").onclick = $("finish").onclick = () => {
  recall();
  const lines = pairs.map((pair, n) => pair.before + grades[n] + pair.after);
  const file = new Blob([sheet.header, ...lines], { type: "text/tab-separated-values" });
  const link = Object.assign(element("a", ""), { href: URL.createObjectURL(file), download: sheet.file });
  link.click();
  setTimeout(() => URL.revokeObjectURL(link.href), 60_000);
  saved = true;
  const left = grades.filter(grade => !grade).length;
  $("said").textContent = `Downloading ${sheet.file}` + (left ? `, with ${number(left)} left to grade.` : ".");
};

const keys = new Map([
  ...buttons.map(button => [button.value, button]),
  ["u", $("undo")], ["backspace", $("undo")], ["arrowleft", $("previous")], ["arrowright", $("next")],
]);
addEventListener("keydown", event => {
  const button = keys.get(event.key.toLowerCase());
  if (!button || $("help").open || event.ctrlKey || event.metaKey || event.altKey) return;
  event.preventDefault();
  if (!event.repeat || event.key.startsWith("Arrow")) button.click(); // a held key grades only once
});
addEventListener("beforeunload", event => {
  if (!stored && !saved) event.preventDefault();
});

recall();
if (stored) remember(); // to learn at once whether the browser allows it
show(ungradedAfter(steps.at(-1)?.[0] ?? -1));
if (!steps.length) $("help").showModal();
