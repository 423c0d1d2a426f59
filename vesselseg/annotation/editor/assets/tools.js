// The tools: what a click or a stroke asks the server for, and what is drawn meanwhile. editor.js sends it.

const viewer = new Viewer(byId("panes"));
const [BOX_COLOUR, CHECKED_COLOUR] = ["#ffd84d", "#3ddc84"];
const SLIDER_PAUSE = 120; // milliseconds of rest, after which a dragged threshold is applied
let tool;
let traceStart;
let thresholdDrag; // set from the slider's first move until anything else is done

const finest = () => Math.min(...viewer.volume.spacing);
const sizeOf = (slider) => byId(slider).valueAsNumber * finest(); // a radius, in mm
const lengthText = (mm) => (viewer.volume.sided ? `${Number(mm.toPrecision(2))} mm` : `${Number((1000 * mm).toPrecision(2))} µm`);
const chosenClass = () => viewer.volume.legend[byId("class").value];
const strokeWith = (name) => ({ points, axis }) =>
  act({ tool: name, points, radius_mm: sizeOf("brush-size"), axis: byId("as-ball").checked ? null : axis });

const TOOLS = {
  look: { hint: "Click a vessel in any view to find it in the others. Press N for the next place worth checking, or choose a tool." },
  piece: {
    hint: "Click a false piece, in a slice or in 3D. All that is joined to it is removed.",
    pick: (point) => act({ tool: byId("and-smaller").checked ? "remove_small_pieces" : "remove_piece", points: [point] }),
  },
  branch: {
    hint: "Click where a false branch begins. It is cut there, and the smaller side is removed.",
    pick: (point) => act({ tool: "remove_branch", points: [point] }),
  },
  trace: {
    hint: "Click one end of a missed vessel or a gap. Thick slices (M) help to see it.",
    pick(point) {
      if (traceStart) act({ tool: "trace", points: [traceStart, point] });
      traceStart = traceStart ? undefined : point;
      showTool();
    },
  },
  threshold: { hint: "Drag the slider to drop faint vessel or to take in more. What you corrected with other tools stays." },
  brush: { hint: "Drag in a slice to paint. [ and ] change the width.", stroke: strokeWith("brush") },
  erase: { hint: "Drag in a slice to erase. [ and ] change the width.", stroke: strokeWith("erase") },
  classify: {
    hint: "Choose a class on the left, then click where a branch begins. The smaller side takes that class.",
    pick: (point) => act({ tool: byId("whole-piece").checked ? "classify_piece" : "classify_branch", points: [point] }),
  },
  check: {
    hint: "Click the middle of a part that is now right. A green box marks it, and N passes over it.",
    pick: (point) => act({ tool: "check", points: [point], radius_mm: sizeOf("check-size") }),
  },
};

function chooseTool(name) {
  [tool, traceStart] = [name, undefined];
  endThresholdDrag();
  showTool();
}

// Bring the panel, the hint and the viewer's marks into line with the tool and its settings.
function showTool() {
  for (const button of document.querySelectorAll("[data-tool]")) button.setAttribute("aria-pressed", button.dataset.tool === tool);
  for (const part of document.querySelectorAll("[data-for]")) part.hidden = !part.dataset.for.split(" ").includes(tool);
  byId("hint").textContent = traceStart ? "Now click the other end, in any view and any slice. Esc starts again." : TOOLS[tool].hint;
  if (!viewer.volume) return;
  byId("near-size").hidden = !byId("near").checked;
  byId("swatch").style.background = chosenClass()[1];
  for (const output of document.querySelectorAll("output")) {
    output.value = lengthText(Math.max(2 * sizeOf(output.htmlFor.value), finest()));
  }
  const colour = tool === "erase" ? "#ffffff" : chosenClass()[1];
  viewer.brush = TOOLS[tool].stroke && { radius: Math.max(sizeOf("brush-size"), finest() / 2), colour };
  const slider = tool === "check" ? "check-size" : tool === "threshold" && byId("near").checked && "threshold-size";
  const middle = thresholdDrag?.points[0] ?? viewer.cursor;
  viewer.mark("tool", [
    ...(slider ? [{ box: boxAround(middle, sizeOf(slider)), colour: BOX_COLOUR }] : []),
    ...(traceStart ? [{ ball: traceStart, radius: 2.5 * finest(), colour: BOX_COLOUR }] : []),
  ]);
  viewer.mark("brush", []);
}

function boxAround(point, radius) {
  const { shape, spacing } = viewer.volume;
  return [-1, 1].map((side) => AXES.map((axis) => clamp(point[axis] + side * Math.floor(radius / spacing[axis] + 1e-6), 0, shape[axis] - 1)));
}

// All moves of the slider make one step, so that it can be moved back and forth and undone at once.
function moveThreshold({ type }) {
  const drag = (thresholdDrag ??= { points: byId("near").checked ? [viewer.cursor] : [], radius_mm: sizeOf("threshold-size") });
  const seen = current;
  const apply = async () => {
    const { points, radius_mm, wanted, sent } = drag;
    if (wanted === sent || seen !== current) return;
    if (await send({ tool: "threshold", points, radius_mm, amount: wanted, amend: sent !== undefined })) drag.sent = wanted;
  };
  drag.wanted = byId("amount").valueAsNumber;
  clearTimeout(drag.timer);
  if (type === "change") inTurn(apply);
  else drag.timer = setTimeout(inTurn, SLIDER_PAUSE, apply);
}

function endThresholdDrag() {
  thresholdDrag = undefined;
  byId("amount").value = 0;
}

function resizeBrush(steps) {
  byId("brush-size").valueAsNumber += steps * byId("brush-size").step;
  showTool();
}

for (const button of document.querySelectorAll("[data-tool]")) button.addEventListener("click", () => chooseTool(button.dataset.tool));
for (const id of ["brush-size", "check-size", "class"]) byId(id).addEventListener("input", showTool);
for (const id of ["near", "threshold-size"]) byId(id).addEventListener("input", () => chooseTool("threshold"));
for (const type of ["input", "change"]) byId("amount").addEventListener(type, moveThreshold);
viewer.addEventListener("pick", ({ detail }) => TOOLS[tool].pick?.(detail));
viewer.addEventListener("stroke", ({ detail }) => TOOLS[tool].stroke?.(detail));
viewer.addEventListener("move", () => {
  byId("position").textContent = viewer.describeCursor();
  showTool();
});
viewer.addEventListener("pick", () => thresholdDrag?.points.length && chooseTool("threshold")); // the box moves on
