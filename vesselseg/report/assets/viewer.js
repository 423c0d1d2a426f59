// Three slices and a 3D view that share one cursor, for the report and for the editor.
//
// A volume is what `describe_grid` in packing.py gives, together with:
//   scan    Uint8Array of greys, or none        codes   Uint8Array, 0 where nothing is marked
//   keys    the flat indices of marked voxels   legend  for each code, [name, "#rrggbb"]
//   dark    whether the vessels are dark        unseen  a code that the 3D view leaves out
//
// Events: "move" when the cursor has moved, "pick" (detail: the point) on a click, and, while `brush`
// is set, "stroke" (detail: points, axis) after a drag in a slice.

const byId = (id) => document.getElementById(id);
const DRAG_PIXELS = 4; // a press that moves less is a click
const DEGREES_PER_PIXEL = 0.45;
const WHEEL_STEP = 50; // of a wheel's delta, for one slice

class Viewer extends EventTarget {
  opacity = 0.7; // of the overlay in the slices
  levels = [0, 255]; // the greys shown as black and as white
  isThick = false;
  brush; // { radius, colour }
  layers = {}; // by name, lists of marks: { ball, radius }, { box } or, for 3D only, { line }, each with a colour
  version = 0;

  constructor(root) {
    super();
    root.classList.add("viewer");
    const elements = [0, 1, 2, 3].map(() => {
      const element = root.appendChild(document.createElement("div"));
      element.append(document.createElement("canvas"), document.createElement("span"));
      return element;
    });
    const camera = {};
    this.slices = AXES.map((axis) => new SlicePane(this, elements[axis], camera, axis));
    this.solid = new SolidPane(this, elements[3], {});
    this.panes = [...this.slices, this.solid];
    this.panes.forEach((pane, number) => {
      pane.element.dataset.pane = ["axial", "coronal", "sagittal", "solid"][number];
      this.listen(pane);
    });
    this.hovered = this.slices[0];
    new ResizeObserver(() => this.redraw()).observe(root);
  }

  get marks() {
    return Object.values(this.layers).flat();
  }

  // Show a new volume whole, with the cursor on the marked voxel nearest to the middle of them all.
  show(volume) {
    const { shape, spacing, keys } = volume;
    this.strides = [shape[1] * shape[2], shape[2], 1];
    this.layers = {};
    this.replace(volume);
    const every = Math.ceil(keys.length / 5000);
    const sample = Array.from({ length: Math.ceil(keys.length / every) || 0 }, (_, n) => this.pointOf(keys[n * every]));
    const corners = sample.length ? sample : [[0, 0, 0], shape.map((size) => size - 1)];
    this.middle = AXES.map((axis) => (Math.min(...corners.map((one) => one[axis])) + Math.max(...corners.map((one) => one[axis]))) / 2);
    const distances = corners.map((point) => Math.hypot(...AXES.map((axis) => (point[axis] - this.middle[axis]) * spacing[axis])));
    this.extent = 1.8 * Math.max(...distances) + 8 * Math.min(...spacing);
    this.resetView();
    this.moveTo(sample[distances.indexOf(Math.min(...distances))] ?? this.middle);
  }

  // Other voxels on the same grid. The views stay as they are.
  replace(volume) {
    this.volume = volume;
    this.palette = Array.from({ length: 256 }, (_, code) =>
      [1, 3, 5].map((at) => parseInt((volume.legend[code]?.[1] ?? "#000000").slice(at, at + 2), 16)),
    );
    this.version++;
    this.redraw();
  }

  // Give the voxels at `keys` new codes.
  change(keys, newCodes) {
    const { codes, keys: before } = this.volume;
    const marked = new Uint32Array(before.length + keys.length);
    let count = 0;
    for (let n = 0; n < keys.length; n++) {
      if (!codes[keys[n]] && newCodes[n]) marked[count++] = keys[n];
      codes[keys[n]] = newCodes[n];
    }
    for (let n = 0; n < before.length; n++) if (codes[before[n]]) marked[count++] = before[n];
    this.replace({ ...this.volume, keys: marked.subarray(0, count) });
  }

  mark(layer, marks) {
    this.layers[layer] = marks;
    this.redraw();
  }

  resetView() {
    Object.assign(this.slices[0].camera, { zoom: 1, centre: this.volume.shape.map((size) => (size - 1) / 2) });
    Object.assign(this.solid.camera, { zoom: 1, centre: this.middle });
    this.solid.look(0, this.volume.sided ? 15 : -70);
    this.redraw();
  }

  // Put the cursor on a point. Enlarged slices follow it, except the pane `from` which it was moved.
  moveTo(point, from) {
    this.cursor = point.map((index, axis) => clamp(Math.round(index), 0, this.volume.shape[axis] - 1));
    const { camera } = this.slices[0];
    if (camera.zoom > 1) {
      const isLost = this.slices.some((pane) => {
        const [x, y] = pane.toScreen(this.cursor);
        return pane.width && !(x > 0 && x < pane.width && y > 0 && y < pane.height);
      });
      const kept = [from?.rows, from?.columns];
      if (isLost || from === this.solid) camera.centre = AXES.map((axis) => (kept.includes(axis) ? camera.centre : this.cursor)[axis]);
    }
    this.redraw();
    this.dispatchEvent(new Event("move"));
  }

  // Bring a point to the middle of all four views, with about `voxels` of the finest across each.
  focus(point, voxels) {
    this.moveTo(point);
    for (const pane of this.panes) {
      pane.measure();
      if (!pane.width) continue;
      const zoom = Math.min(pane.width, pane.height) / (voxels * Math.min(...this.volume.spacing)) / pane.fit();
      Object.assign(pane.camera, { zoom: Math.max(zoom, 1), centre: this.cursor });
    }
  }

  // Zoom the view under the mouse, about the cursor.
  zoom(factor) {
    this.hovered.zoom(factor, ...this.hovered.toScreen(this.cursor));
    this.redraw();
  }

  step(slices) {
    const pane = this.hovered === this.solid ? this.slices[0] : this.hovered;
    this.moveTo(this.cursor.with(pane.axis, this.cursor[pane.axis] + slices), pane);
  }

  keyOf = (point) => dot(point, this.strides);
  pointOf = (key) => AXES.map((axis) => Math.floor(key / this.strides[axis]) % this.volume.shape[axis]);
  holds = (point) => point.every((index, axis) => index >= 0 && index < this.volume.shape[axis]);

  // What the cursor is on, and where that is in the patient.
  describeCursor() {
    const { affine, legend, codes, sided } = this.volume;
    const place = affine.slice(0, 3).map((row) => ((dot(row, this.cursor) + row[3]) * (sided ? 1 : 1000)).toFixed(1));
    return `${legend[codes[this.keyOf(this.cursor)]]?.[0] ?? "Background"} at ${place.join(", ")} ${sided ? "mm (RAS)" : "µm"}`;
  }

  // Draw at the next frame. The promise is kept once that is done.
  redraw() {
    return (this.frame ??= new Promise(requestAnimationFrame).then(() => {
      this.frame = undefined;
      for (const pane of this.volume ? this.panes : []) {
        pane.measure();
        if (!pane.width || !pane.height) continue;
        pane.draw();
        pane.element.lastChild.textContent = pane.title;
      }
    }));
  }

  listen(pane) {
    const { canvas } = pane;
    const on = (type, listener) => canvas.addEventListener(type, (event) => this.volume && listener(event), { passive: false });
    const pixelOf = (event) => [event.offsetX, event.offsetY];
    let press;
    let wheel = 0;
    on("contextmenu", (event) => event.preventDefault());
    on("pointerdown", (event) => {
      canvas.setPointerCapture(event.pointerId);
      press = { last: pixelOf(event), isPan: event.button !== 0 };
      if (this.brush && pane !== this.solid && !press.isPan) this.paint(pane, (press.stroke = []), pixelOf(event));
    });
    on("pointermove", (event) => {
      this.hovered = pane;
      if (this.brush && pane !== this.solid) {
        const ball = pane.pick(...pixelOf(event));
        this.mark("brush", ball ? [{ ball, ...this.brush }] : []);
      }
      if (press) this.drag(pane, press, pixelOf(event));
    });
    on("pointerup", (event) => {
      const { stroke, isPan, isDrag } = press ?? { isDrag: true };
      press = undefined;
      if (stroke?.length) this.dispatchEvent(new CustomEvent("stroke", { detail: { points: stroke, axis: pane.axis } }));
      const point = !stroke && !isPan && !isDrag && pane.pick(...pixelOf(event));
      if (!point) return;
      this.moveTo(point, pane);
      this.dispatchEvent(new CustomEvent("pick", { detail: point }));
    });
    on("pointercancel", () => {
      press = undefined;
      this.mark("stroke", []);
    });
    on("pointerleave", () => this.mark("brush", []));
    on("wheel", (event) => {
      event.preventDefault();
      this.hovered = pane;
      const delta = clamp(event.deltaMode ? WHEEL_STEP * event.deltaY : event.deltaY, -WHEEL_STEP, WHEEL_STEP);
      if (pane === this.solid || event.ctrlKey || event.metaKey) {
        pane.zoom(1.2 ** (-delta / WHEEL_STEP), ...pixelOf(event));
        this.redraw();
      } else if (Math.abs((wheel += delta)) >= WHEEL_STEP) {
        this.step(-Math.sign(wheel));
        wheel = 0;
      }
    });
  }

  drag(pane, press, pixel) {
    if (press.stroke) return this.paint(pane, press.stroke, pixel);
    const [x, y] = [pixel[0] - press.last[0], pixel[1] - press.last[1]];
    if (!press.isDrag && Math.hypot(x, y) < DRAG_PIXELS) return;
    Object.assign(press, { isDrag: true, last: pixel });
    if (press.isPan) pane.pan(x, y);
    else if (pane === this.solid) pane.look(pane.azimuth - x * DEGREES_PER_PIXEL, pane.elevation + y * DEGREES_PER_PIXEL);
    else this.moveTo(pane.pick(...pixel)?.with(pane.axis, this.cursor[pane.axis]) ?? this.cursor, pane);
    this.redraw();
  }

  paint(pane, stroke, pixel) {
    const point = pane.pick(...pixel)?.with(pane.axis, this.cursor[pane.axis]);
    if (point && `${point}` !== `${stroke.at(-1)}`) stroke.push(point);
    this.mark("stroke", stroke.map((ball) => ({ ball, ...this.brush })));
  }
}
