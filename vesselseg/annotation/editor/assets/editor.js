// The open case, and all talk with the server. Names from files are only ever set as text.

const PLACE_VOXELS = 90; // across each view, at a place to check
const MESSAGE_SECONDS = 5;
let cases = [];
let current; // { number, revision, places, place }
let queue = Promise.resolve();
let waiting = 0;
let messageTimer;

// Jobs run one after the other, so that quick clicks arrive in their order.
function inTurn(job) {
  waiting++;
  document.body.setAttribute("aria-busy", "true");
  queue = queue.then(job).catch((error) => say(error.message, true)).then(async () => {
    await viewer.redraw();
    document.body.setAttribute("aria-busy", --waiting > 0);
  });
}

function say(text, isFault = false, stays = isFault) {
  Object.assign(byId("message"), { textContent: text, hidden: !text, className: isFault ? "fault" : "" });
  clearTimeout(messageTimer);
  if (!stays) messageTimer = setTimeout(() => say(""), 1000 * MESSAGE_SECONDS);
}

async function ask(path, body) {
  const options = body && { method: "POST", headers: { "Content-Type": "application/json" }, body: JSON.stringify(body) };
  const response = await fetch(path, options).catch(() => {
    throw new Error("The editor has stopped, so this was not done. Earlier actions are saved. Run the command again.");
  });
  if (!response.ok) throw Object.assign(new Error(await response.text()), { status: response.status });
  return response;
}

// As messages.py packs it.
async function unpack(response) {
  const buffer = await response.arrayBuffer();
  const start = 4 + new DataView(buffer).getUint32(0, true);
  const count = (buffer.byteLength - start) / 5;
  const about = JSON.parse(new TextDecoder().decode(buffer.slice(4, start)));
  return { about, keys: new Uint32Array(buffer, start, count), values: new Uint8Array(buffer, start + 4 * count) };
}

// Post to the open case. If it was changed elsewhere, nothing is done, and it is shown as it is now.
async function post(path, body) {
  if (!current) return undefined;
  try {
    return await ask(`cases/${current.number}/${path}`, { revision: current.revision, ...body });
  } catch (error) {
    if (error.status !== 409) throw error;
    await openCase(current.number);
    throw new Error(`${error.message} You now see those changes. Your last action was not applied.`);
  }
}

async function openCase(number) {
  const isSame = current?.number === number;
  current = undefined;
  byId("case").value = number;
  history.replaceState(null, "", `#${number + 1}`);
  document.title = `${cases[number].name} · Vessel editor`;
  Object.assign(byId("loading"), { hidden: false, className: "loading", textContent: `Loading ${cases[number].name}…` });
  say("");
  try {
    const { about, keys, values } = await unpack(await ask(`cases/${number}`));
    const scan = isSame ? viewer.volume.scan : new Uint8Array(await (await ask(`cases/${number}/scan`)).arrayBuffer());
    const codes = new Uint8Array(scan.length);
    for (let n = 0; n < keys.length; n++) codes[keys[n]] = values[n];
    current = { number };
    byId("class").replaceChildren(...Object.entries(about.legend).map(([code, [name]]) => new Option(name, code)));
    byId("brush-size").max = about.largestBrush;
    if (isSame) viewer.replace({ ...about, scan, codes, keys });
    else {
      viewer.show({ ...about, scan, codes, keys });
      [byId("black").value, byId("white").value] = viewer.levels = about.levels;
    }
    chooseTool(isSame ? tool : "look");
    showState(about);
    if (about.notice) say(about.notice, true);
    byId("loading").hidden = true;
  } catch (error) {
    Object.assign(byId("loading"), { className: "loading failed", textContent: `${cases[number].name} cannot be opened. ${error.message}` });
  }
}

function showState({ revision, canUndo, canRedo, boxes, hasRegion }) {
  Object.assign(current, { revision, boxes });
  [byId("undo").disabled, byId("redo").disabled, byId("accept-part").hidden] = [!canUndo, !canRedo, !hasRegion];
  byId("accept").firstChild.textContent = hasRegion ? "Accept the whole scan " : "Accept and go on ";
  byId("saved").textContent = byId("saved").title = `${canUndo || canRedo ? "Saved in" : "Each action is saved at once, in"} ${viewer.volume.file}`;
  byId("position").textContent = viewer.describeCursor();
  viewer.mark("checked", boxes.map((box) => ({ box, colour: CHECKED_COLOUR })));
}

function showCases() {
  byId("case").replaceChildren(...cases.map(({ name, state }, number) => new Option(`${number + 1}/${cases.length} · ${name} · ${state}`, number)));
  if (current) byId("case").value = current.number;
}

// An action belongs to the case that was on the screen when it was made.
function act(action) {
  const seen = current;
  const value = viewer.volume && chosenClass()[2];
  endThresholdDrag();
  inTurn(() => seen === current && send({ value, ...action }));
}

async function send(action) {
  const response = await post("actions", { action: { value: chosenClass()[2], ...action } }).finally(() => viewer.mark("stroke", []));
  if (!response) return false;
  const { about, keys, values } = await unpack(response);
  viewer.change(keys, values);
  if (about.revision !== current.revision) cases[current.number].state = "edited";
  if (["threshold", "remove_small_pieces"].includes(action.tool)) current.places = undefined; // they change the whole mask
  showCases();
  showState(about);
  say(about.notice || describeChange(action.tool, about), Boolean(about.notice));
  return true;
}

function describeChange(name, { added, removed, reclassified, level }) {
  const counts = Object.entries({ added, removed, "given another class": reclassified }).filter(([, count]) => count);
  const change = counts.map(([what, count]) => `${count.toLocaleString("en")} ${count === 1 ? "voxel" : "voxels"} ${what}`).join(", ");
  if (name === "undo" || name === "redo") return `${name === "undo" ? "Undone" : "Redone"}${change && ": "}${change}.`;
  if (name === "check") return "Marked as checked.";
  const threshold = level === null ? "" : `Threshold ${Number(level.toPrecision(3))} on the ${viewer.volume.hasProbabilities ? "probability" : "scan"}: `;
  return `${threshold}${change || (threshold ? "no change" : "Nothing changed")}.`;
}

// The list is found at the first step, and again after the last, by when the mask is another.
async function stepPlace(step) {
  if (!current) return;
  if (!current.places || current.place + step >= current.places.length) {
    say("Looking for places to check…");
    Object.assign(current, { places: await (await ask(`cases/${current.number}/places`)).json(), place: -1 });
    for (const place of current.places) place.code = viewer.volume.codes[viewer.keyOf(place.point)];
  }
  const isSettled = ({ point, code }) =>
    viewer.volume.codes[viewer.keyOf(point)] !== code ||
    current.boxes.some(([low, high]) => AXES.every((axis) => low[axis] <= point[axis] && point[axis] <= high[axis]));
  let number = current.place + step;
  while (current.places[number] && isSettled(current.places[number])) number += step;
  const place = current.places[number];
  if (!place) {
    if (step > 0) current.places = undefined;
    return say(step > 0 ? "No further place stands out. Turn the 3D view to look for others." : "There is no earlier place.");
  }
  current.place = number;
  viewer.focus(place.point, PLACE_VOXELS);
  viewer.mark("place", [{ ball: place.point, radius: 6 * finest(), colour: BOX_COLOUR }]);
  say(`${number + 1} of ${current.places.length}. ${place.question}`, false, true);
}

function accept(whole) {
  const seen = current;
  inTurn(async () => {
    if (!seen || seen !== current) return; // a second press must not accept the next case unseen
    say("Accepting…");
    cases = await (await post("accept", { whole })).json();
    showCases();
    const { name } = cases[seen.number];
    const next = cases.map((_, step) => (seen.number + 1 + step) % cases.length).find((number) => cases[number].state !== "accepted");
    if (next === undefined) return say("Every case is accepted. Close this tab, and press Ctrl+C in the terminal to go on.", false, true);
    await openCase(next);
    if (byId("message").hidden) say(`${name} is accepted. This is the next case.`);
  });
}

function toggle(id, set) {
  byId(id).addEventListener("click", () => {
    const isOn = byId(id).getAttribute("aria-pressed") !== "true";
    byId(id).setAttribute("aria-pressed", isOn);
    set(isOn);
    viewer.redraw();
  });
}

function onKey(event) {
  if (event.altKey && !"[]".includes(event.key)) return; // some keyboards need Alt for brackets
  let key = event.key.toLowerCase();
  if (event.target.matches("select, [type=range]") && key.startsWith("arrow")) return;
  if ((event.ctrlKey || event.metaKey) && !event.altKey) {
    if (key === "enter" && !event.repeat) accept(true);
    if (key !== "z" && key !== "y") return;
    if (event.shiftKey) key = "y";
  }
  const others = {
    escape: () => chooseTool(traceStart ? tool : "look"),
    arrowup: () => viewer.step(1),
    arrowdown: () => viewer.step(-1),
    "[": () => resizeBrush(-1),
    "]": () => resizeBrush(1),
  };
  const button = [...document.querySelectorAll("[data-key]")].find((one) => one.dataset.key.split(" ").includes(key));
  if (!current || !(button || Object.hasOwn(others, key))) return;
  event.preventDefault();
  if (button) button.click();
  else others[key]();
}

const clicks = {
  undo: () => act({ tool: "undo" }),
  redo: () => act({ tool: "redo" }),
  accept: () => accept(true),
  "accept-part": () => accept(false),
  "next-place": () => inTurn(() => stepPlace(1)),
  "last-place": () => inTurn(() => stepPlace(-1)),
  "zoom-in": () => viewer.zoom(1.5),
  "zoom-out": () => viewer.zoom(1 / 1.5),
  reset: () => viewer.resetView(),
};
for (const [id, listener] of Object.entries(clicks)) byId(id).addEventListener("click", () => current && listener());
toggle("overlay", (isOn) => (viewer.opacity = isOn ? 0.7 : 0));
toggle("thick", (isOn) => (viewer.isThick = isOn));
toggle("single", (isOn) => viewer.panes.forEach((pane) => pane.element.classList.toggle("single", isOn && pane === viewer.hovered)));
for (const id of ["black", "white"]) {
  byId(id).addEventListener("input", () => {
    const black = byId("black").valueAsNumber;
    viewer.levels = [black, Math.max(byId("white").valueAsNumber, black + 1)];
    viewer.redraw();
  });
}
byId("case").addEventListener("change", ({ target }) => {
  const number = Number(target.value);
  target.blur();
  inTurn(() => openCase(number));
});
document.addEventListener("keydown", onKey);
// A button that kept the focus would be pressed again by Enter or the space bar.
document.addEventListener("click", ({ target, detail }) => detail && target.closest("button")?.blur());

chooseTool("look");
inTurn(async () => {
  cases = await (await ask("cases")).json();
  showCases();
  const asked = Number(location.hash.slice(1)) - 1;
  await openCase(cases[asked] ? asked : Math.max(cases.findIndex(({ state }) => state !== "accepted"), 0));
});
