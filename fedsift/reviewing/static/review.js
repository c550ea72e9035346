// Users' text reaches the page only through `append` and `textContent`, so it is never markup.

const MOST_CLASSES_SHOWN = 62;
const FEW_ERRORS = 0.1;
const SMALL_PICTURE = 64; // pixels; smoothing would only blur one of these

const byId = (id) => document.getElementById(id);
const count = (number) => number.toLocaleString("en");
const percent = (share) => `${Math.round(100 * share)}%`;

let setup, state, shownClasses;
let isBusy = true;

function element(tag, properties = {}, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
}

const isolated = (text) => element("bdi", {}, text);

// Talking to the server

async function call(path, body) {
  const headers = { "Content-Type": "application/json" };
  const options = body && { method: "POST", headers, body: JSON.stringify(body) };
  const response = await fetch(path + location.search, options).catch(() => {
    throw new Error("The review has stopped. Run its command again, and open the new link: it goes on from the last saved decision.");
  });
  if (!response.ok && response.status !== 409) throw new Error(await response.text());
  return { wasStale: response.status === 409, content: await response.json() };
}

// Keys are passed over meanwhile, so that none answers for a sample that was not yet on show.
async function whileBusy(work) {
  document.body.ariaBusy = isBusy = true;
  try {
    await work();
  } catch (error) {
    complain(error.message);
  }
  document.body.ariaBusy = isBusy = false;
}

function complain(text) {
  Object.assign(byId("problem"), { textContent: text, hidden: !text });
}

const isListening = () => !isBusy && state && byId("finished").hidden;

function answer(action, label) {
  if (!isListening()) return;
  whileBusy(async () => {
    const { wasStale, content } = await call("answer", { version: state.version, action, label });
    await show(content);
    complain(wasStale ? "Another tab had moved on, so that answer was not taken. This is the present sample." : "");
  });
}

const keep = () => state?.question && answer("label", state.question.given);
const accept = () => state?.question && answer("label", state.question.suggested);

function finish() {
  if (!isListening()) return;
  whileBusy(async () => {
    byId("last").textContent = "Writing the corrected shard...";
    const { content } = await call("finish", {}).finally(showLast);
    byId("corrected").textContent = content.shard;
    byId("changes").textContent = content.changes;
    for (const id of ["question", "empty", "controls", "finish", "problem"]) byId(id).hidden = true;
    byId("finished").hidden = false;
  });
}

// Samples

async function picture(sample) {
  const image = element("img", { src: sample.picture, alt: sample.name, title: sample.name });
  await image.decode();
  image.classList.toggle("small", image.naturalWidth <= SMALL_PICTURE);
  return image;
}

const paragraph = (sample) => element("p", { dir: "auto", title: sample.name }, sample.cells[0]);

function caption(label, neighbours) {
  const name = isolated(setup.classes[label]);
  return neighbours.length ? ["Nearest with the label ", name] : ["No trusted sample has the label ", name];
}

async function panes({ sample, neighbours, given, suggested }, draw) {
  const side = async (label, samples) => {
    const drawn = await Promise.all(samples.map(draw));
    return element("aside", {}, element("h2", {}, ...caption(label, samples)), ...drawn);
  };
  const middle = async () => element("article", { id: "sample", tabIndex: 0 }, await draw(sample));
  return Promise.all([side(given, neighbours[0]), middle(), side(suggested, neighbours[1])]);
}

// One table, so that each column's cells line up. The nearest stand next to the sample.
function comparison({ sample, neighbours: [left, right], given, suggested }) {
  const padded = (side) => (side.length ? side : [null]);
  const shown = [...padded(left).toReversed(), sample, ...padded(right)];
  const heading = (label, side) => element("th", { colSpan: padded(side).length }, ...caption(label, side));
  const row = (name, cell) => {
    const cells = shown.map((each) =>
      element("td", { dir: "auto", className: each === sample ? "own" : "" }, each ? cell(each) : ""));
    return element("tr", {}, element("th", { scope: "row", dir: "auto" }, name), ...cells);
  };
  const headings = [element("td"), heading(given, left), element("th", { className: "own" }, "This row"), heading(suggested, right)];
  const head = element("thead", {}, element("tr", {}, ...headings), row("", (each) => each.name));
  const rows = setup.columns.map((name, column) => row(name, (each) => each.cells[column] || "\u2013"));
  return [element("div", { id: "sample", tabIndex: 0 }, element("table", {}, head, element("tbody", {}, ...rows)))];
}

const DRAW = {
  image: (question) => panes(question, picture),
  text: (question) => panes(question, paragraph),
  table: comparison,
};

// The page

async function show(next) {
  const { question } = next;
  const drawn = question ? await DRAW[setup.kind](question) : [];
  state = next;
  byId("samples").replaceChildren(...drawn);
  byId("question").hidden = !question;
  byId("empty").hidden = Boolean(question);
  if (question) {
    const chance = question.score > 0.99 ? "over 99%" : percent(question.score);
    byId("name").textContent = question.sample.name;
    byId("score").textContent = `${question.flagged ? "Flagged" : "Not flagged"}: ${chance} likely to be wrong`;
    byId("offer").textContent = question.flagged ? "Accept the suggestion" : "Change to the next likeliest";
    byId("given").textContent = setup.classes[question.given];
    byId("suggested").textContent = setup.classes[question.suggested];
    if (document.activeElement !== byId("search")) byId("sample").focus(); // so that Space scrolls it
  }
  showProgress();
  showClasses();
  showLast();
}

function showProgress() {
  const { reviewed, changed, flagged, skipped, recent } = state;
  byId("counts").textContent = `${count(reviewed)} of ${count(setup.size)} reviewed, ${count(changed)} changed, ${count(flagged)} flagged left`;
  byId("progress").value = reviewed / (reviewed + flagged || 1);
  const share = recent.filter(Boolean).length / recent.length;
  const advice = recent.length === setup.window && share <= FEW_ERRORS ? ": a good time to finish" : "";
  byId("share").textContent = recent.length ? `Real errors in the last ${recent.length}: ${percent(share)}${advice}` : "Real errors: none reviewed yet";
  const kind = (place) => (place >= recent.length ? "" : recent[place] ? "changed" : "kept");
  byId("recent").replaceChildren(...Array.from({ length: setup.window }, (_, place) => element("i", { className: kind(place) })));
  byId("revisit").hidden = !skipped;
  byId("skipped").textContent = `Bring back ${count(skipped)} skipped`;
}

function showClasses() {
  const wanted = byId("search").value.trim().toLowerCase();
  const names = setup.classes.map((name) => name.toLowerCase());
  const fit = (label) => (names[label] === wanted ? 0 : names[label].startsWith(wanted) ? 1 : 2);
  const matches = [...names.keys()].filter((label) => (wanted ? names[label].includes(wanted) : setup.keys[label]));
  shownClasses = matches.sort((one, other) => fit(one) - fit(other)).slice(0, MOST_CLASSES_SHOWN);
  const buttons = shownClasses.map((label, place) => {
    const key = wanted ? (place ? "" : "Enter") : setup.keys[label];
    const className = label === state.question?.given ? "given" : label === state.question?.suggested ? "suggested" : "";
    const name = setup.classes[label];
    return element("button", { className, title: name, onclick: () => pick(label) }, element("kbd", { hidden: !key }, key), isolated(name));
  });
  const more = wanted ? (buttons.length ? "" : "No class has that name") : names.length > buttons.length ? `and ${count(names.length - buttons.length)} more: find them with /` : "";
  byId("classes").replaceChildren(...buttons, element("small", {}, more));
}

function showLast() {
  const { action, was, label } = state.last ?? {};
  const decided = was === label ? ["kept ", isolated(was)] : ["changed ", isolated(was), " to ", isolated(label)];
  const words = { label: decided, skip: ["skipped"], revisit: ["brought the skipped back"] }[action];
  byId("last").replaceChildren(...(words ? ["Last: ", ...words] : []));
  byId("undo").disabled = !words;
}

function endSearch() {
  byId("search").value = "";
  byId("search").blur();
  showClasses();
}

function pick(label) {
  endSearch();
  answer("label", label);
}

// Keys

const ACTIONS = {
  ArrowLeft: keep,
  ArrowRight: accept,
  ArrowDown: () => answer("skip"),
  ArrowUp: () => answer("revisit"),
  Backspace: () => answer("undo"),
  "/": () => byId("search").focus(),
};

function actionOf(event) {
  const { key, target, ctrlKey, metaKey, altKey, shiftKey } = event;
  if (ctrlKey || metaKey || altKey) return key === "Enter" && !altKey ? finish : null;
  if (target === byId("search")) {
    if (key === "Enter" && target.value.trim() && shownClasses.length) return () => pick(shownClasses[0]);
    return key === "Escape" ? endSearch : null;
  }
  const isAsTyped = setup.keys.includes(key) && (shiftKey || !event.getModifierState("CapsLock"));
  const label = setup.keys.indexOf(isAsTyped ? key : key.toLowerCase());
  return ACTIONS[key] ?? (key && label >= 0 ? () => pick(label) : null);
}

function listen() {
  document.addEventListener("keydown", (event) => {
    const action = !event.isComposing && actionOf(event);
    if (!action) return;
    event.preventDefault();
    if (!event.repeat) action(); // a key that is held down would run through the queue
  });
  const clicks = { keep, accept, finish, skip: ACTIONS.ArrowDown, revisit: ACTIONS.ArrowUp, undo: ACTIONS.Backspace };
  for (const [id, action] of Object.entries(clicks)) byId(id).onclick = action;
  byId("search").oninput = showClasses;
  document.addEventListener("visibilitychange", () => {
    if (!document.hidden && isListening()) whileBusy(refresh);
  });
}

async function refresh() {
  const { content } = await call("state");
  if (content.version !== state?.version) await show(content);
}

whileBusy(async () => {
  setup = (await call("setup")).content;
  document.title = `Review of ${setup.shard}`;
  document.body.dataset.kind = setup.kind;
  byId("shard").textContent = setup.shard;
  byId("cautions").append(...setup.cautions.map((text) => element("p", {}, text)));
  await refresh();
  listen();
});
