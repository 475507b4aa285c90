// The item browser. An item that a reviewer has corrected has no `p`.

const PAGE_SIZE = 25;
const FILTERS = ["type", "state", "scenario", "way", "steps", "status", "outcome"];
const ORDERS = {
  hardest: (one, other) => (one.p ?? 2) - (other.p ?? 2),
  easiest: (one, other) => (other.p ?? -1) - (one.p ?? -1),
  story: () => 0,
};
const form = byId("filters");
const chunkSize = Number(byId("listing").dataset.chunkSize);
const packedChunks = document.querySelectorAll("script.chunk");
const chunks = new Map();
let items = [], shown = [], page = 0, latestQuery = 0, indexing;

function chunk(number) {
  if (!chunks.has(number)) chunks.set(number, unpack(packedChunks[number]));
  return chunks.get(number);
}

const probability = (p) => (p >= 0.001 || p === 0 ? p.toFixed(3) : p.toExponential(0));
const words = (name) => name.replaceAll("_", " ");

function listed(listing) {
  return listing.flatMap(([story, rows], storyAt) =>
    rows.map(([id, type, state, scenario, question, status, p, right, orders, options, way, steps], at) => ({
      story, storyAt, at, id, type, state, question, status, p, right, orders, options, way, steps,
      scenario: scenario === null ? "whole story" : String(scenario),
      outcome: p === null ? "not measured" : right === 0 ? "always wrong" : right === orders ? "always right" : "sometimes right",
    })),
  );
}

async function indexText() {
  const stories = (await Promise.all(Array.from(packedChunks, (_, number) => chunk(number)))).flat();
  for (const item of items) {
    const detail = stories[item.storyAt].items[item.at];
    const texts = [item.story, item.id, item.question, detail.reasons, detail.rationale];
    item.text = texts.concat(detail.options.map(([text]) => text)).join("\n").toLowerCase();
  }
  return stories.map((story) => story.text.toLowerCase());
}

async function matcher(text) {
  if (!text) return () => true;
  byId("count").textContent = "Searching.";
  const inStory = (await (indexing ??= indexText())).map((story) => story.includes(text));
  return (item) => inStory[item.storyAt] || item.text.includes(text);
}

async function filter() {
  const query = ++latestQuery, fields = form.elements;
  const matches = await matcher(fields.text.value.trim().toLowerCase());
  if (query !== latestQuery) return;
  const wanted = FILTERS.map((name) => [name, fields[name].value]).filter(([, value]) => value);
  shown = items.filter((item) => wanted.every(([name, value]) => item[name] === value) && matches(item));
  shown.sort(ORDERS[fields.sort.value]);
  turnTo(0);
}

function turnTo(number) {
  page = number;
  const start = page * PAGE_SIZE, rows = shown.slice(start, start + PAGE_SIZE);
  const [first, last, found, all] = [start + 1, start + rows.length, shown.length, items.length].map((count) =>
    count.toLocaleString("en"),
  );
  byId("count").textContent = `${found} of ${all} items match.` + (rows.length ? ` Showing ${first} to ${last}.` : "");
  byId("list").replaceChildren(...rows.map(row));
  byId("previous").disabled = page === 0;
  byId("next").disabled = start + PAGE_SIZE >= shown.length;
}

function row(item) {
  const marks = `right on ${item.right} of ${item.orders} orders · chance ${Math.round(100 / item.options)}%`;
  const figures = item.p === null ? "not measured" : `p_correct ${probability(item.p)} · ${marks}`;
  const found = item.steps ? ` · ${item.way}, ${item.steps}` : "";
  const facts = element("span", "facts", `${item.story} · ${item.id}${found} · ${figures} · ${item.status}`);
  const made = element("details", "item", element("summary", "", element("span", "typed", item.question), facts));
  made.addEventListener("toggle", async () => made.append(await detailOf(item)), { once: true });
  return made;
}

function optionRow([text, kind, p], at, isMeasured) {
  const label = element("span", "", element("span", "typed", text), " ", element("small", "", words(kind)));
  const letter = element("span", "", letterOf(at)), figure = isMeasured ? probability(p) : "";
  const made = element("div", kind === "answer" ? "option answer" : "option", letter, label, figure);
  made.style.setProperty("--p", `${(100 * p).toFixed(1)}%`);
  return made;
}

async function detailOf(item) {
  const story = (await chunk(Math.floor(item.storyAt / chunkSize)))[item.storyAt % chunkSize];
  const { options, reference, cause, reasons, barred, rationale } = story.items[item.at];
  const verdict = `${item.status}${cause ? ` (${words(cause)})` : ""}. ${reasons}`;
  const notes = [["Reference", reference], ["Verdict", verdict], ["Ruled right too", barred.join("\n")], ["Rationale", rationale]]
    .filter(([, text]) => text)
    .flatMap(([title, text]) => [element("h3", "", title), element("p", "typed", text)]);
  const asked = element("div", "", ...options.map((option, at) => optionRow(option, at, item.p !== null)), ...notes);
  return element("div", "detail", asked, element("div", "story typed", story.text));
}

async function start() {
  items = listed(await unpack(byId("listing")));
  for (const name of FILTERS) {
    const values = [...new Set(items.map((item) => item[name]))].filter(Boolean);
    values.sort((one, other) => one.localeCompare(other, "en", { numeric: true }));
    form.elements[name].append(...values.map((value) => new Option(value)));
    if (!values.length) form.elements[name].parentElement.style.display = "none";
  }
  form.addEventListener("input", filter);
  form.addEventListener("submit", (event) => event.preventDefault());
  for (const [id, step] of [["previous", -1], ["next", 1]]) {
    byId(id).addEventListener("click", () => {
      turnTo(page + step);
      byId("items").scrollIntoView();
    });
  }
  await filter();
}

start().catch((error) => {
  byId("count").textContent = `The items could not be loaded (${error.message}). Use a browser from 2023 or later.`;
});
