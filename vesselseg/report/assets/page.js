// The table, and the case chosen in it. All text was escaped into templates, which are only cloned here.

const rows = [...byId("cases").tBodies[0].rows];
const layerButtons = [...byId("layers").children];
const cardOf = (row) => byId(row.dataset.card).content;
const layersOf = (card) => ["Errors", "Mask", "Scan"].filter((name) => card.querySelector(`[data-layer=${name}]`));
const viewer = new Viewer(byId("panes"));
const straightened = new Straightened(viewer);
let chosenRow;
let viewedRow; // whose case the viewer holds
let newestRequest;
let wantedLayer = "Errors";

function choose(row) {
  chosenRow?.removeAttribute("aria-current");
  chosenRow = row;
  row.setAttribute("aria-current", "true");
  for (const part of cardOf(row).querySelectorAll("[data-into]")) {
    byId(part.dataset.into).replaceChildren(...part.cloneNode(true).childNodes);
  }
  showLayer();
}

function showLayer() {
  const card = cardOf(chosenRow);
  const layers = layersOf(card);
  const shown = layers.includes(wantedLayer) ? wantedLayer : "Mask";
  byId("pictures").dataset.shown = shown;
  for (const button of layerButtons) {
    button.hidden = !layers.includes(button.value);
    button.setAttribute("aria-pressed", button.value === shown);
  }
  if (!byId("viewer").hidden) showInViewer(chosenRow, shown);
}

// A request that is overtaken while it unpacks is dropped.
async function showInViewer(row, layer) {
  const request = (newestRequest = {});
  const isNewCase = row !== viewedRow;
  byId("viewer").setAttribute("aria-busy", "true");
  if (isNewCase) {
    Object.assign(byId("loading"), { hidden: false, textContent: `Loading ${row.querySelector(".name").textContent}…` });
    byId("position").textContent = byId("viewer-status").textContent = "";
    byId("vessel-view").hidden = true;
    await new Promise((resolve) => requestAnimationFrame(() => setTimeout(resolve))); // so that the sign is seen
    if (request !== newestRequest) return;
  }
  const { packed, vessels } = JSON.parse(cardOf(row).querySelector("script").textContent);
  const volume = { ...packed, ...(await unpackOverlay(packed, layer)), scan: isNewCase ? await unpackScan(packed) : viewer.volume.scan };
  const centrelines = isNewCase && (await Straightened.unpack(vessels, packed));
  if (request !== newestRequest) return;
  viewedRow = row;
  viewer.opacity = layer === "Scan" ? 0 : volume.scan ? 0.75 : 1;
  viewer.levels = [0, layer === "Errors" ? 420 : 255]; // so that no unmarked vessel is as white as a found one
  if (isNewCase) viewer.show(volume);
  else viewer.replace(volume);
  if (isNewCase) straightened.show(centrelines, vessels.leftOut);
  else straightened.draw();
  byId("position").textContent = viewer.describeCursor();
  byId("viewer-status").textContent = describeScan(packed);
  byId("loading").hidden = true;
  await viewer.redraw();
  if (request === newestRequest) byId("viewer").setAttribute("aria-busy", "false");
}

function describeScan({ strips, window, coarsened }) {
  const [low, high] = window?.map((value) => Number(value.toPrecision(4))) ?? [];
  const scan = strips.length ? `Scan in lossy 8-bit grey, from ${low} to ${high}.` : "These slices hold no scan: --view chooses the cases that have one.";
  return coarsened.some((factor) => factor > 1) ? `${scan} Shown in blocks of ${coarsened.join(" × ")} voxels.` : scan;
}

function addThumbnail(row) {
  const card = cardOf(row);
  const figure = card.querySelector("figure");
  const stack = figure.querySelector(".stack").cloneNode(true);
  stack.replaceChildren(...stack.querySelectorAll("img"));
  stack.style.setProperty("--aspect", figure.style.getPropertyValue("--aspect"));
  const thumbnail = row.querySelector(".thumbnail");
  thumbnail.dataset.shown = layersOf(card)[0];
  thumbnail.append(stack);
}

function sortBy(header) {
  const sign = header.getAttribute("aria-sort") === "ascending" ? -1 : 1;
  for (const other of header.parentNode.cells) other.removeAttribute("aria-sort");
  header.setAttribute("aria-sort", sign > 0 ? "ascending" : "descending");
  const byName = new Intl.Collator(undefined, { numeric: true }).compare;
  const compare = (one, other) => {
    const cells = [one, other].map((row) => row.cells[header.cellIndex]);
    if (!cells[0].dataset.value) return sign * byName(...cells.map((cell) => cell.firstChild.textContent));
    const [a, b] = cells.map((cell) => Number(cell.dataset.value));
    return isNaN(a) - isNaN(b) || sign * (a - b) || 0; // what is undefined stays last
  };
  byId("cases").tBodies[0].append(...[...rows].sort(compare));
}

function onKey(event) {
  if (event.key === "Escape") document.querySelector(".enlarged")?.classList.remove("enlarged");
  if (event.key === "Enter" && rows.includes(event.target)) choose(event.target);
  const sideways = event.target.matches("input") ? {} : { ArrowRight: 1, ArrowLeft: -1 };
  const step = { ArrowDown: 1, ArrowUp: -1, ...sideways }[event.key];
  if (!step || rows.length < 2 || event.target.matches("select, [type=range]") || event.altKey || event.ctrlKey || event.metaKey) return;
  event.preventDefault();
  const listed = [...byId("cases").tBodies[0].rows].filter((row) => !row.hidden);
  const next = listed[listed.indexOf(chosenRow) + step];
  if (!next) return;
  choose(next);
  if (rows.includes(event.target)) next.focus({ preventScroll: true });
  // Only the table scrolls, so that the pictures stay where they are.
  const scroller = next.closest(".scroller");
  const top = next.offsetTop - byId("cases").tHead.offsetHeight;
  scroller.scrollTop = clamp(scroller.scrollTop, next.offsetTop + next.offsetHeight - scroller.clientHeight, top);
}

for (const row of rows) {
  addThumbnail(row);
  row.addEventListener("click", () => {
    choose(row);
    if (byId("chosen").offsetTop > byId("cohort").offsetTop + byId("cohort").offsetHeight) byId("chosen").scrollIntoView();
  });
}
document.addEventListener("keydown", onKey);
viewer.addEventListener("move", () => (byId("position").textContent = viewer.describeCursor()));
byId("reset").addEventListener("click", () => viewer.resetView());
for (const header of byId("cases").tHead.rows[0].cells) header.addEventListener("click", () => sortBy(header));
for (const button of layerButtons) {
  button.addEventListener("click", () => {
    wantedLayer = button.value;
    showLayer();
  });
}
byId("pictures").addEventListener("click", ({ target }) => target.closest("figure")?.classList.toggle("enlarged"));
byId("filter").addEventListener("input", ({ target }) => {
  for (const row of rows) row.hidden = !row.cells[1].textContent.toLowerCase().includes(target.value.toLowerCase());
});
byId("toggle-viewer").addEventListener("click", ({ target }) => {
  const isOpening = byId("viewer").hidden;
  byId("viewer").hidden = !isOpening;
  target.setAttribute("aria-expanded", isOpening);
  showLayer();
  if (isOpening) target.scrollIntoView();
});
if (rows.length) choose(rows[0]);
