// The review page. An item's mark holds `blind`, the first answer in a blind review, and `answer`, the key
// that was decided on. Each is an option's index or NONE, and is absent until it is given. `time` is when.
// `imported` and `undone` are the run's decisions, with an answer and a time too.

const NONE = -1;
const COLUMNS = [
  "story", "id", "decision", "answer", "blind_answer", "question", "answer_text", "version", "run_id", "page_stamp",
];
let content, stories, items, at = 0, picked = null, refused = null, clicked = null;

const storageKey = (item) => ["explore review", content.storage, item.story, item.id, item.version].join("/");
const isDecided = (item) => answerOf(item) !== undefined;
const isHidden = (item) => content.isBlind && item.mark.blind === undefined;
const count = (number) => number.toLocaleString("en");

// These two are the rules by which `review/decisions.py` would pass a mark over.
const isUndone = ({ mark, undone, imported }) =>
  mark.answer !== imported?.answer && undone.some(({ answer, time }) => answer === mark.answer && time >= mark.time);
const isOverruled = ({ mark, imported }) => mark.answer !== imported?.answer && mark.time < imported?.time;

// An overruled mark of a blind sample still counts for the error rate.
function isOwn(item) {
  return item.mark.answer !== undefined && !isUndone(item) && (content.isBlind || !isOverruled(item));
}

function answerOf(item) {
  return isOwn(item) ? item.mark.answer : content.isBlind ? undefined : item.imported?.answer;
}

function ruling(item, answer = answerOf(item)) {
  return answer === NONE ? "reject" : answer === item.key ? "accept" : "correct";
}

function withStorage(use) {
  try {
    return use(localStorage);
  } catch {
    byId("unsaved").hidden = false;
    return null;
  }
}

function load() {
  for (const item of items) item.mark = withStorage((kept) => JSON.parse(kept.getItem(storageKey(item)))) ?? {};
}

function save(item, mark) {
  item.mark = mark;
  withStorage((kept) => kept.setItem(storageKey(item), JSON.stringify(mark)));
}

// To skip the hard ones would bias a blind sample.
function furthest() {
  const open = content.isBlind ? items.findIndex((item) => !isDecided(item)) : -1;
  return open < 0 ? items.length - 1 : open;
}

function goTo(place) {
  at = Math.max(0, Math.min(place, furthest()));
  const item = items[at];
  picked = isHidden(item) ? null : (answerOf(item) ?? item.imported?.answer ?? item.key);
  refused = null;
  drawStory(item);
  draw();
}

function give(answer) {
  const item = items[at];
  if (answer === null) return;
  if (isHidden(item)) {
    save(item, { blind: answer });
    goTo(at);
    return;
  }
  // Whatever this clock says, the decision is newer than those that the page shows.
  const time = Math.max(Date.now(), ...[item.imported ?? [], item.undone].flat().map((known) => known.time + 1));
  if (answer !== answerOf(item)) save(item, { ...item.mark, answer, time });
  byId("last").textContent = `Item ${count(at + 1)}: ${inWords(item, answer)}.`;
  goTo(at + 1);
}

// A blind decision can be changed but not cleared, which would leave a gap in the sample.
const canClear = (item) => isOwn(item) && !content.isBlind;

function clear() {
  if (refused === null && canClear(items[at])) save(items[at], {});
  goTo(at);
}

// After a key that names no option, Enter has nothing to confirm.
function pick(letter) {
  const place = items[at].options.findIndex((_, place) => letterOf(place) === letter.toLowerCase());
  [picked, refused] = place < 0 ? [null, letter] : [place, null];
  draw();
}

function inWords(item, answer) {
  return ruling(item, answer) === "correct" ? `corrected to ${letterOf(answer)}` : `${ruling(item, answer)}ed`;
}

function standingText(item) {
  const { mark, imported } = item, isMarked = mark.answer !== undefined;
  const fate = isUndone(item) ? ", which was undone" : isOverruled(item) ? ", which the imported one overrules" : "";
  return [
    mark.blind !== undefined && `You answered: ${mark.blind === NONE ? "no clear answer" : letterOf(mark.blind)}.`,
    item.isDropped && "The judge rejected it.",
    imported && `Imported decision: ${inWords(item, imported.answer)}.`,
    isMarked && `Your decision: ${inWords(item, mark.answer)}${fate}.`,
  ].filter(Boolean).join(" ");
}

function confirmText(item) {
  if (picked === NONE) return "Keep rejected";
  if (picked === null) return isHidden(item) ? "Answer" : "Confirm";
  return `${isHidden(item) ? "Answer" : picked === item.key ? "Accept" : "Correct to"} ${letterOf(picked)}`;
}

function drawStory(item) {
  const passages = isHidden(item) ? [] : item.passages;
  // A blind answer must test the reference too, so nothing shows where it leads.
  const { anchor, scenarios } = isHidden(item) && item.anchor ? { scenarios: [] } : item;
  const marked = (line) => {
    const bare = line.replace(/\r?\n$/, ""), text = anchor?.lines.includes(bare) ? element("u", "", line) : line;
    return passages.includes(bare) ? element("mark", "", text) : text;
  };
  const sections = stories.get(item.story).map((block, place) => {
    const roles = [scenarios.includes(place) && "asked", anchor?.block === place && "anchor"];
    return element("section", roles.filter(Boolean).join(" "), ...block.split(/(?<=\n)/).map(marked));
  });
  byId("story").replaceChildren(...sections);
  byId("story").scrollTop = byId("story").querySelector(".asked, .anchor, mark")?.offsetTop ?? 0;
}

function optionRow(item, [text, p], place) {
  const isShown = !isHidden(item), isKey = isShown && place === item.key;
  const label = element("span", "", element("span", "typed", text), isKey ? element("small", "", " key") : "");
  const figure = element("small", "", isShown ? `target ${Math.round(100 * p)}%` : "");
  const made = element("div", isKey ? "option answer" : "option", element("span", "", letterOf(place)), label, figure);
  made.role = "radio";
  made.ariaChecked = String(place === picked);
  made.addEventListener("click", () => pick(letterOf(place)));
  return made;
}

function draw() {
  const item = items[at], hidden = isHidden(item);
  byId("place").value = at + 1;
  byId("facts").textContent = `of ${count(items.length)} · ${item.story} · ${item.id}`;
  byId("question").textContent = item.question;
  byId("options").replaceChildren(...item.options.map((option, place) => optionRow(item, option, place)));
  byId("standing").textContent = hidden ? "" : standingText(item);
  const letters = `a letter from a to ${letterOf(item.options.length - 1)}`;
  byId("refusal").textContent = refused === null ? "" : `This item has no option ${refused}. Type ${letters}, or press Esc.`;
  byId("refusal").hidden = refused === null;
  byId("confirm").textContent = `${confirmText(item)} (Enter)`;
  byId("reject").textContent = hidden ? "No clear answer (-)" : "Reject (-)";
  byId("confirm").disabled = picked === null;
  byId("clear").disabled = !canClear(item);
  byId("previous").disabled = at === 0;
  byId("next").disabled = at >= furthest();
  const notes = (hidden ? [] : item.notes).flatMap(([title, text]) => [element("h3", "", title), element("p", "typed", text)]);
  byId("notes").replaceChildren(...notes);
  drawProgress();
}

function drawProgress() {
  const decided = items.filter(isDecided);
  const tally = ["accept", "reject", "correct"].map(
    (name) => `${count(decided.filter((item) => ruling(item) === name).length)} ${name}ed`,
  );
  const rate = content.isBlind && decided.length ? ` Label error rate: ${errorRate(decided)}.` : "";
  byId("progress").textContent = `${count(decided.length)} of ${count(items.length)} decided: ${tally.join(", ")}.${rate}`;
  byId("download").disabled = !decided.some(isOwn);
}

// The interval by story of `ClusteredMean.share`, in whole percents and rounded outwards.
function errorRate(decided) {
  const sums = new Map(), size = decided.length;
  for (const item of decided) {
    const [errors, seen] = sums.get(item.story) ?? [0, 0];
    sums.set(item.story, [errors + (ruling(item) !== "accept"), seen + 1]);
  }
  const mean = decided.filter((item) => ruling(item) !== "accept").length / size, shown = `${(100 * mean).toFixed(1)}%`;
  if (sums.size < 2) return shown;
  const squares = [...sums.values()].reduce((total, [errors, seen]) => total + (errors - mean * seen) ** 2, 0);
  const variance = ((squares / size ** 2) * sums.size) / (sums.size - 1), spread = mean * (1 - mean);
  const pull = content.studentT[sums.size - 2] ** 2 / (variance > 0 ? Math.min(size, spread / variance) : size);
  const centre = (mean + pull / 2) / (1 + pull), margin = Math.sqrt(pull * spread + pull ** 2 / 4) / (1 + pull);
  const [low, high] = [centre - margin, centre + margin].map((end) => Number((100 * end).toFixed(6)));
  return `${shown} (95% interval by story: ${Math.floor(low)} to ${Math.ceil(high)})`;
}

// An apostrophe keeps a spreadsheet from reading a formula.
function csvCell(text) {
  return `"${(/^\s*[=+\-@]/.test(text) ? `'${text}` : text).replaceAll('"', '""')}"`;
}

// It also keeps an id such as 007 or 1-2 from becoming a number or a date.
const idCell = (id) => (/^[\d.]/.test(id) && !/^[1-9]\d{0,10}$/.test(id) ? `'${id}` : id);

function csvRow(item) {
  const { answer, blind, time } = item.mark, isKept = answer !== NONE;
  const first = blind === undefined ? "" : blind === NONE ? content.unclear : letterOf(blind);
  const [letter, text] = isKept ? [letterOf(answer), item.options[answer][0]] : ["", ""];
  const stamp = `${letter || "reject"} at ${new Date(time).toISOString()}`;
  const names = [item.story, item.id].map(idCell);
  return [...names, ruling(item), letter, first, item.question, text, item.version, content.run, stamp];
}

function download() {
  const lines = [COLUMNS, ...items.filter(isOwn).map(csvRow)].map((row) => `${row.map(csvCell).join(",")}\r\n`);
  // Excel takes a file for UTF-8 only if it has the byte-order mark.
  const href = URL.createObjectURL(new Blob(["\ufeff", ...lines], { type: "text/csv" }));
  Object.assign(element("a", ""), { href, download: content.file }).click();
}

const ACTIONS = {
  confirm: () => give(picked),
  reject: () => give(NONE),
  clear,
  previous: () => goTo(at - 1),
  next: () => goTo(at + 1),
  download,
};
const KEYS = {
  Enter: "confirm", "-": "reject", Delete: "reject", Escape: "clear", ArrowLeft: "previous", ArrowRight: "next",
};

function onKey(event) {
  const isTaken = event.target.matches(event.key === "Enter" ? "input, button" : "input");
  if (isTaken || event.ctrlKey || event.metaKey || event.altKey) return;
  if (/^[^\s-]$/u.test(event.key)) pick(event.key);
  else if (!Object.hasOwn(KEYS, event.key)) return;
  // A key that is held down must not decide on items that nobody has seen.
  else if (!event.repeat || event.key.startsWith("Arrow")) ACTIONS[KEYS[event.key]]();
  event.preventDefault();
}

// The second click of a double click lands on whatever the first has put there, which nobody has seen.
function onClick(event) {
  if (event.detail <= 1) clicked = event.target;
  else if (event.target !== clicked || !clicked.matches("#previous, #next")) event.stopPropagation();
}

function listen() {
  document.addEventListener("click", onClick, { capture: true });
  document.addEventListener("keydown", onKey);
  for (const [id, action] of Object.entries(ACTIONS)) {
    byId(id).addEventListener("click", (event) => {
      event.target.blur();
      action();
    });
  }
  byId("place").addEventListener("change", (event) => {
    event.target.blur();
    goTo(Math.trunc(event.target.valueAsNumber || 1) - 1);
  });
  // The same page may be open in another tab.
  addEventListener("storage", () => {
    load();
    draw();
  });
}

async function start() {
  content = await unpack(byId("content"));
  [stories, items] = [new Map(content.stories), content.items];
  load();
  listen();
  byId("case").hidden = false;
  goTo(items.findIndex((item) => !isDecided(item)));
}

start().catch((error) => {
  byId("progress").textContent = `The items could not be loaded (${error.message}). Use a browser from 2023 or later.`;
});
