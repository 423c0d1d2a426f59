// The slice and 3D view. NiiVue is unpacked only when it is first opened. packing.py writes the volumes.
"use strict";

const byId = (id) => document.getElementById(id);
const HINT = "Click or scroll to move through the slices, right-drag to zoom and pan, and drag the 3D view to turn it.";
let views; // a promise of the two NiiVue instances
let queue = Promise.resolve();
let newestRequest;
let loaded = {};

// Show a case's packed volume with the named overlay. Requests that are overtaken while waiting are dropped.
function showInViewer(source, layer) {
  const request = (newestRequest = {});
  const status = byId("viewer-status");
  status.textContent = "Loading…";
  byId("position").textContent = "";
  byId("viewer").setAttribute("aria-busy", "true");
  queue = queue.then(async () => {
    if (request !== newestRequest) return;
    const text = await load(source, layer).catch((error) => {
      loaded = {};
      return `The viewer could not start. It needs a browser with WebGL 2. (${error.message})`;
    });
    if (request !== newestRequest) return;
    status.textContent = text;
    byId("viewer").setAttribute("aria-busy", "false");
  });
}

async function load(source, layer) {
  const { slices, solid } = await (views ??= startViews());
  const volume = JSON.parse(source.textContent);
  const number = Math.max(volume.overlays.findIndex((overlay) => overlay.name === layer), 0);
  const { legend } = volume.overlays[number];
  const { voxels, middle } = await unpackOverlay(volume, number);
  const isNewCase = loaded.source !== source;
  const scan = isNewCase ? await asImage(volume, await unpackScan(volume), "gray", 0, 255) : loaded.scan;
  const overlay = await asOverlay(slices, volume, voxels, legend);
  const model = await asOverlay(solid, volume, voxels, legend);
  overlay.opacity = layer === "Scan" ? 0 : volume.strips.length ? 0.75 : 1;
  scan.cal_max = layer === "Errors" ? 420 : 255; // so that no unmarked vessel is as white as a found one
  const crosshair = isNewCase ? middle : slices.scene.crosshairPos;
  loaded = { source, scan, legend, sided: volume.sided };
  if (isNewCase) slices.scene.pan2Dxyzmm = [0, 0, 0, 1];
  for (const [view, images] of [[slices, [scan, overlay]], [solid, [model]]]) {
    view.opts.isOrientationTextVisible = view.opts.isOrientCube = volume.sided;
    view.scene.crosshairPos = crosshair;
    view.volumes = []; // removing them one by one would upload the others again
    for (const image of images) view.addVolume(image);
  }
  return describe(volume);
}

function describe({ strips, window, coarsened }) {
  const [low, high] = window?.map((value) => Number(value.toPrecision(4))) ?? [];
  const notes = [strips.length ? `Scan in lossy 8-bit grey, from ${low} to ${high}.` : "These slices hold no scan: --view chooses the cases that have one."];
  if (coarsened.some((factor) => factor > 1)) notes.push(`Shown in blocks of ${coarsened.join(" × ")} voxels.`);
  return [...notes, HINT].join(" ");
}

async function startViews() {
  if (!document.createElement("canvas").getContext("webgl2")) throw new Error("No WebGL 2 context");
  const script = document.createElement("script");
  script.src = URL.createObjectURL(new Blob([await inflate(byId("niivue").textContent, "gzip")], { type: "text/javascript" }));
  await new Promise((onload, onerror) => document.head.append(Object.assign(script, { onload, onerror })));
  const common = {
    crosshairColor: [0.3, 0.9, 0.7, 0.5],
    crosshairWidth: 0.6,
    crosshairWidthUnit: "percent",
    fontColor: [0.6, 0.91, 0.82, 1],
    dragAndDropEnabled: false,
    loadingText: "",
    showLegend: false,
    logLevel: "error",
  };
  const slices = new niivue.Niivue({
    ...common,
    crosshairGap: 10,
    dragMode: niivue.DRAG_MODE.slicer3D,
    isNearestInterpolation: true,
    isRadiologicalConvention: true,
    sagittalNoseLeft: true,
    multiplanarLayout: niivue.MULTIPLANAR_TYPE.ROW,
    multiplanarPadPixels: 8,
    multiplanarShowRender: niivue.SHOW_RENDER.NEVER,
  });
  const solid = new niivue.Niivue({ ...common, sliceType: niivue.SLICE_TYPE.RENDER });
  await slices.attachToCanvas(byId("slices"));
  await solid.attachToCanvas(byId("solid"));
  await solid.setVolumeRenderIllumination(0.6);
  solid.setScale(1.2);
  solid.setRenderAzimuthElevation(150, 20);
  solid.broadcastTo(slices, { crosshair: true });
  slices.onLocationChange = ({ mm, values }) => {
    const place = [...mm].slice(0, 3).map((value) => value.toFixed(1)).join(", ");
    const name = loaded.legend?.[values[1]?.value]?.[0] ?? "Background";
    byId("position").textContent = `${name} at ${place} ${loaded.sided ? "mm (RAS)" : "µm"}`;
  };
  return { slices, solid };
}

const bytesOf = (base64) => Uint8Array.from(atob(base64), (character) => character.charCodeAt(0));
const emptyVoxels = ({ shape }) => new Uint8Array(shape[0] * shape[1] * shape[2]);

async function inflate(base64, format) {
  const stream = new Blob([bytesOf(base64)]).stream().pipeThrough(new DecompressionStream(format));
  return new Uint8Array(await new Response(stream).arrayBuffer());
}

// The overlay's codes as a dense volume, and the most central marked voxel, as shares of each axis.
async function unpackOverlay(volume, number) {
  const planes = await inflate(volume.marks, "deflate");
  const count = planes.length / (4 + volume.overlays.length);
  const voxels = emptyVoxels(volume);
  const [depth, height, width] = volume.shape;
  let [middle, least] = [[0.5, 0.5, 0.5], Infinity];
  for (let mark = 0, key = 0; mark < count; mark++) {
    for (let byte = 0; byte < 4; byte++) key += planes[byte * count + mark] << (8 * byte);
    voxels[key] = planes[(4 + number) * count + mark];
    const index = [key % width, Math.floor(key / width) % height, Math.floor(key / width / height)];
    const shares = [width, height, depth].map((size, axis) => (index[axis] + 0.5) / size);
    const distance = Math.hypot(shares[0] - 0.5, shares[1] - 0.5, shares[2] - 0.5);
    if (distance < least) [middle, least] = [shares, distance];
  }
  return { voxels, middle };
}

async function unpackScan(volume) {
  const voxels = emptyVoxels(volume);
  let filled = 0;
  for (const src of volume.strips) {
    const strip = Object.assign(new Image(), { src });
    await strip.decode();
    const context = new OffscreenCanvas(strip.width, strip.height).getContext("2d", { willReadFrequently: true });
    context.drawImage(strip, 0, 0);
    const { data } = context.getImageData(0, 0, strip.width, strip.height);
    for (let red = 0; red < data.length; red += 4) voxels[filled++] = data[red];
  }
  return voxels;
}

async function asImage(volume, voxels, colormap, cal_min, cal_max) {
  const file = await new Blob([bytesOf(volume.header), voxels]).arrayBuffer();
  return Object.assign(await niivue.NVImage.new(file, "volume.nii", colormap), { cal_min, cal_max });
}

// An ordinary colour map, since NiiVue fades the thin parts of a label image. Its shader skips the first two
// entries, so code n lies in the middle of entry n + 2.
function asOverlay(view, volume, voxels, legend) {
  const I = [...Array(256).keys()];
  const colours = I.map((entry) => legend[entry - 2]?.[1].concat("ff") ?? "#00000000");
  const [R, G, B, A] = [1, 3, 5, 7].map((at) => colours.map((colour) => parseInt(colour.slice(at, at + 2), 16)));
  view.addColormap("codes", { R, G, B, A, I });
  return asImage(volume, voxels, "codes", -2.5, 253.5);
}
