// The table, and the case chosen in it. All text was escaped into templates, which are only cloned here.

const rows = [...byId("cases").tBodies[0].rows];
const layerButtons = [...byId("layers").children];
const cardOf = (row) => byId(row.dataset.card).content;
const layersOf = (card) => ["Errors", "Mask", "Scan"].filter((name) => card.querySelector(`[data-layer=${name}]`));
let chosenRow;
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
  if (!byId("viewer").hidden) showInViewer(card.querySelector("script"), shown);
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
  const listed = [...byId("cases").tBodies[0].rows].filter((row) => !row.hidden);
  const step = { ArrowDown: 1, ArrowUp: -1, Enter: 0 }[event.key];
  const next = listed[listed.indexOf(event.currentTarget) + step];
  if (!next) return;
  event.preventDefault();
  next.focus();
  choose(next);
}

for (const row of rows) {
  addThumbnail(row);
  row.addEventListener("click", () => choose(row));
  row.addEventListener("keydown", onKey);
}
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
  const viewer = byId("viewer");
  viewer.hidden = !viewer.hidden;
  target.setAttribute("aria-expanded", !viewer.hidden);
  showLayer();
  if (!viewer.hidden) byId("chosen").scrollIntoView();
});
if (rows.length) choose(rows[0]);
