// The two kinds of picture in the viewer: a slice, and the mask in 3D. Both draw without a graphics card.
// A point is [z, y, x] in voxels. The axes run towards superior, anterior and right.
"use strict";

const AXES = [0, 1, 2];
const SLAB_VOXELS = 8; // of the finest, to each side of a thick slice
const PICK_PIXELS = 8; // a click in 3D may miss a vessel by so much
const MOST_PIXELS = 900; // the 3D picture's longest side; a larger one is stretched from it

const dot = (a, b) => a[0] * b[0] + a[1] * b[1] + a[2] * b[2];
const clamp = (value, low, high) => Math.min(Math.max(value, low), high);
const against = (axis) => AXES.map((other) => (other === axis ? -1 : 0));
const rgba = (red, green, blue, alpha) => red | (green << 8) | (blue << 16) | (alpha << 24);

function strokeLines(context, strokeStyle, lineWidth, ...lines) {
  context.beginPath();
  for (const line of lines) line.forEach(([x, y], index) => context[index ? "lineTo" : "moveTo"](x, y));
  Object.assign(context, { strokeStyle, lineWidth }).stroke();
}

// A canvas that looks at `camera.centre`. `right` and `down` are the screen's directions in the volume.
class Pane {
  constructor(viewer, element, camera) {
    Object.assign(this, { viewer, element, camera, canvas: element.querySelector("canvas") });
    this.context = this.canvas.getContext("2d");
  }

  get scale() {
    return this.camera.zoom * this.fit(); // CSS pixels per unit of length
  }

  toScreen(point) {
    const { spacing } = this.viewer.volume;
    const offset = AXES.map((axis) => (point[axis] - this.camera.centre[axis]) * spacing[axis] * this.scale);
    return [this.width / 2 + dot(offset, this.right), this.height / 2 + dot(offset, this.down)];
  }

  // The step in voxels that a step on the screen makes.
  toVolume(x, y) {
    return AXES.map((axis) => (x * this.right[axis] + y * this.down[axis]) / this.scale / this.viewer.volume.spacing[axis]);
  }

  pan(x, y) {
    this.camera.centre = this.toVolume(x, y).map((step, axis) => this.camera.centre[axis] - step);
  }

  // The pixel (x, y) stays where it is.
  zoom(factor, x, y) {
    const offset = [x - this.width / 2, y - this.height / 2];
    this.pan(-offset[0], -offset[1]);
    this.camera.zoom = clamp(this.camera.zoom * factor, 0.5, 60);
    this.pan(...offset);
  }

  measure() {
    [this.width, this.height] = [this.canvas.clientWidth, this.canvas.clientHeight];
  }

  draw() {
    const { canvas, context } = this;
    const size = [this.width, this.height].map((side) => Math.round(side * devicePixelRatio));
    if (canvas.width !== size[0] || canvas.height !== size[1]) [canvas.width, canvas.height] = size;
    context.setTransform(devicePixelRatio, 0, 0, devicePixelRatio, 0, 0);
    context.fillStyle = "#000";
    context.fillRect(0, 0, this.width, this.height);
    this.drawPicture();
    this.drawMarks();
    this.drawSides();
  }

  drawMarks() {
    const { cursor, marks } = this.viewer;
    const [x, y] = this.toScreen(cursor);
    const arms = [[1, 0], [-1, 0], [0, 1], [0, -1]];
    strokeLines(this.context, "#4de6b3c0", 1, ...arms.map(([u, v]) => [[x + 9 * u, y + 9 * v], [x + this.arm * u, y + this.arm * v]]));
    for (const { line, ball, box, radius, colour } of marks) {
      if (line && this === this.viewer.solid) strokeLines(this.context, colour, 2, line.map((point) => this.toScreen(point)));
      if (box && this.cuts(box)) strokeLines(this.context, colour, 1.5, ...edgesOf(box).map((edge) => edge.map((point) => this.toScreen(point))));
      const across = ball && radius ** 2 - this.distanceTo(ball) ** 2;
      if (across > 0) {
        this.context.beginPath();
        this.context.arc(...this.toScreen(ball), Math.max(Math.sqrt(across) * this.scale, 3), 0, 2 * Math.PI);
        Object.assign(this.context, { strokeStyle: colour, lineWidth: 1.5 }).stroke();
      }
    }
  }

  // The letter of the patient's side at each edge.
  drawSides() {
    if (!this.viewer.volume.sided) return;
    Object.assign(this.context, { fillStyle: "#9be8d2", font: "bold 12px system-ui", textAlign: "center", textBaseline: "middle" });
    for (const [u, v] of [[1, 0], [-1, 0], [0, 1], [0, -1]]) {
      const direction = AXES.map((axis) => u * this.right[axis] + v * this.down[axis]);
      const axis = AXES.reduce((best, one) => (Math.abs(direction[one]) > Math.abs(direction[best]) ? one : best));
      const letter = (direction[axis] > 0 ? "SAR" : "IPL")[axis];
      this.context.fillText(letter, this.width / 2 + u * (this.width / 2 - 10), this.height / 2 + v * (this.height / 2 - 10));
    }
  }
}

// The twelve edges of the voxels from one corner to the other.
function edgesOf([low, high]) {
  const corner = (bits) => AXES.map((axis) => (bits & (1 << axis) ? high[axis] + 0.5 : low[axis] - 0.5));
  return [...Array(8).keys()].flatMap((bits) =>
    AXES.filter((axis) => !(bits & (1 << axis))).map((axis) => [corner(bits), corner(bits | (1 << axis))]),
  );
}

// Pixels to write into, and the canvas that `put` copies them to.
function bitmap(width, height) {
  const canvas = Object.assign(document.createElement("canvas"), { width, height });
  const image = new ImageData(width, height);
  return { canvas, pixels: new Uint32Array(image.data.buffer), put: () => canvas.getContext("2d").putImageData(image, 0, 0) };
}

// Laid out as in radiology: rows and columns both run against the volume's axes.
class SlicePane extends Pane {
  arm = 4000;

  constructor(viewer, element, camera, axis) {
    super(viewer, element, camera);
    this.axis = axis;
    [this.rows, this.columns] = AXES.filter((other) => other !== axis);
    [this.down, this.right] = [against(this.rows), against(this.columns)];
  }

  get title() {
    const { sided, shape, coarsened } = this.viewer.volume;
    const name = (sided ? ["Axial", "Coronal", "Sagittal"] : ["XY", "XZ", "YZ"])[this.axis];
    return coarsened ? name : `${name} ${this.viewer.cursor[this.axis] + 1} / ${shape[this.axis]}`; // a packed box has other slices
  }

  // One scale for all three slices.
  fit() {
    const { shape, spacing } = this.viewer.volume;
    const fits = ({ rows, columns }) => [this.width / shape[columns] / spacing[columns], this.height / shape[rows] / spacing[rows]];
    return Math.min(...this.viewer.slices.flatMap(fits));
  }

  // The slices that are shown together.
  slab() {
    const { volume, cursor, isThick } = this.viewer;
    const reach = isThick ? Math.ceil((SLAB_VOXELS * Math.min(...volume.spacing)) / volume.spacing[this.axis]) : 0;
    return [Math.max(cursor[this.axis] - reach, 0), Math.min(cursor[this.axis] + reach, volume.shape[this.axis] - 1)];
  }

  distanceTo(point) {
    return Math.abs(point[this.axis] - clamp(point[this.axis], ...this.slab())) * this.viewer.volume.spacing[this.axis];
  }

  cuts([low, high]) {
    return low[this.axis] <= this.viewer.cursor[this.axis] && this.viewer.cursor[this.axis] <= high[this.axis];
  }

  // The voxel under a pixel, or none. In a thick slice it is the one that is seen: marked, and else brightest.
  pick(x, y) {
    const { viewer } = this;
    const { shape, scan, codes, dark } = viewer.volume;
    const point = this.toVolume(x - this.width / 2, y - this.height / 2).map((step, axis) => Math.round(this.camera.centre[axis] + step));
    point[this.axis] = viewer.cursor[this.axis];
    if (point.some((index, axis) => index < 0 || index >= shape[axis])) return undefined;
    const rank = (key) => (codes[key] && viewer.opacity ? 512 : 0) + (dark ? -1 : 1) * (scan?.[key] ?? 0);
    const [first, last] = this.slab();
    let best = point;
    for (let index = first; index <= last; index++) {
      const other = point.with(this.axis, index);
      if (rank(viewer.keyOf(other)) > rank(viewer.keyOf(best))) best = other;
    }
    return best;
  }

  drawPicture() {
    const { volume, opacity, levels, version } = this.viewer;
    const state = [version, opacity, levels, this.slab()].join();
    if (state !== this.state) this.paint();
    this.state = state;
    const [left, top] = this.toScreen(volume.shape.map((size) => size - 0.5));
    const [right, bottom] = this.toScreen([-0.5, -0.5, -0.5]);
    for (const layer of this.layers) {
      this.context.imageSmoothingEnabled = layer === this.layers[0]; // the mask shows its voxels
      this.context.drawImage(layer.canvas, left, top, right - left, bottom - top);
    }
  }

  paint() {
    const { volume, strides, palette, opacity, levels } = this.viewer;
    const { shape, scan, codes } = volume;
    const [height, width] = [shape[this.rows], shape[this.columns]];
    if (this.layers?.[0].canvas.width !== width || this.layers[0].canvas.height !== height) {
      this.layers = [bitmap(width, height), bitmap(width, height)];
    }
    const flip = volume.dark ? 255 : 0; // so that a thick slice shows the darkest voxel
    const greys = Uint32Array.from({ length: 256 }, (_, value) => {
      const grey = scan ? clamp((255 * ((value ^ flip) - levels[0])) / (levels[1] - levels[0]), 0, 255) : 0;
      return rgba(grey, grey, grey, 255);
    });
    const colours = Uint32Array.from(palette, (colour, code) => (code ? rgba(...colour, 255 * opacity) : 0));
    const [first, last] = this.slab();
    const [deeper, downward, onward] = [strides[this.axis], strides[this.rows], strides[this.columns]];
    const [under, over] = this.layers.map((layer) => layer.pixels);
    for (let row = 0, pixel = width * height - 1; row < height; row++) {
      for (let column = 0; column < width; column++, pixel--) {
        let value = 0;
        let code = 0;
        for (let left = last - first, key = first * deeper + row * downward + column * onward; left >= 0; left--, key += deeper) {
          if (scan && (scan[key] ^ flip) > value) value = scan[key] ^ flip;
          code = codes[key] || code;
        }
        under[pixel] = greys[value];
        over[pixel] = colours[code];
      }
    }
    for (const layer of this.layers) layer.put();
  }
}

// Vessels are sparse, so each voxel of their surface is drawn as a lit spot, nearest first by a depth buffer.
class SolidPane extends Pane {
  arm = 26;
  title = "3D";

  // Degrees to the patient's left of the front, and above it.
  look(azimuth, elevation) {
    Object.assign(this, { azimuth, elevation: clamp(elevation, -90, 90) });
    const [a, e] = [this.azimuth, this.elevation].map((degrees) => (degrees * Math.PI) / 180);
    this.right = [0, -Math.sin(a), -Math.cos(a)];
    this.down = [-Math.cos(e), Math.sin(e) * Math.cos(a), -Math.sin(e) * Math.sin(a)];
    this.near = [Math.sin(e), Math.cos(e) * Math.cos(a), -Math.cos(e) * Math.sin(a)];
  }

  fit() {
    return Math.min(this.width, this.height) / this.viewer.extent;
  }

  distanceTo = () => 0;
  cuts = () => true;

  // The middle of the vessel that is seen nearest to a pixel, or none.
  pick(x, y) {
    const { viewer } = this;
    const { width, height } = this.layer.canvas;
    let [spot, least] = [-1, (PICK_PIXELS * this.fineness + 1) ** 2];
    const [column, row] = [x, y].map((at) => Math.floor(at * this.fineness));
    for (let v = Math.max(row - PICK_PIXELS, 0); v <= Math.min(row + PICK_PIXELS, height - 1); v++) {
      for (let u = Math.max(column - PICK_PIXELS, 0); u <= Math.min(column + PICK_PIXELS, width - 1); u++) {
        const distance = (u - column) ** 2 + (v - row) ** 2;
        if (this.spots[v * width + u] >= 0 && distance < least) [spot, least] = [this.spots[v * width + u], distance];
      }
    }
    if (spot < 0) return undefined;
    const { codes, spacing } = viewer.volume;
    const ray = [[...this.surface.points.subarray(3 * spot, 3 * spot + 3)]];
    for (let depth = 1; depth < 24; depth++) {
      const point = AXES.map((axis) => Math.round(ray[0][axis] - (depth * Math.min(...spacing) * this.near[axis]) / spacing[axis]));
      if (!viewer.holds(point) || codes[viewer.keyOf(point)] !== this.surface.codes[spot]) break;
      ray.push(point);
    }
    return ray[ray.length >> 1];
  }

  drawPicture() {
    const { version } = this.viewer;
    if (this.surface?.version !== version) this.surface = { version, ...surfaceOf(this.viewer) };
    const state = [version, this.width, this.height, this.right, this.down, this.camera.centre, this.scale].join();
    if (state !== this.state) this.paint();
    this.state = state;
    this.context.drawImage(this.layer.canvas, 0, 0, this.width, this.height);
  }

  paint() {
    const { palette, volume, extent } = this.viewer;
    this.fineness = Math.min(1, MOST_PIXELS / Math.max(this.width, this.height));
    const [width, height] = [this.width, this.height].map((side) => Math.ceil(side * this.fineness));
    if (this.layer?.canvas.width !== width || this.layer.canvas.height !== height) {
      this.layer = bitmap(width, height);
      [this.depths, this.spots] = [new Float32Array(width * height), new Int32Array(width * height)];
    }
    const [depths, spots, pixels] = [this.depths.fill(-Infinity), this.spots.fill(-1), this.layer.pixels.fill(0)];
    const scale = this.scale * this.fineness;
    const [right, down, near] = [this.right, this.down, this.near].map((way) => way.map((part, axis) => part * volume.spacing[axis] * scale));
    const [x0, y0, z0] = [width / 2, height / 2, 0].map((middle, n) => middle - dot([right, down, near][n], this.camera.centre));
    const [wide, tall, deep] = [right, down, near].map((way) => Math.max(0.8 * Math.hypot(...way), 0.75));
    const { points, normals, codes } = this.surface;
    for (let spot = 0, at = 0; spot < codes.length; spot++, at += 3) {
      const k = points[at], j = points[at + 1], i = points[at + 2];
      const x = x0 + k * right[0] + j * right[1] + i * right[2];
      const y = y0 + k * down[0] + j * down[1] + i * down[2];
      const z = z0 + k * near[0] + j * near[1] + i * near[2];
      const facing = normals[at] * this.near[0] + normals[at + 1] * this.near[1] + normals[at + 2] * this.near[2];
      if (facing < -0.85) continue;
      for (let v = Math.max(Math.ceil(y - tall - 0.5), 0); v < height && v + 0.5 <= y + tall; v++) {
        for (let u = Math.max(Math.ceil(x - wide - 0.5), 0); u < width && u + 0.5 <= x + wide; u++) {
          const bulge = 1 - ((u + 0.5 - x) / wide) ** 2 - ((v + 0.5 - y) / tall) ** 2;
          if (bulge >= 0 && z + deep * bulge > depths[v * width + u]) {
            depths[v * width + u] = z + deep * bulge;
            spots[v * width + u] = spot;
          }
        }
      }
    }
    const light = AXES.map((axis) => 0.85 * this.near[axis] - 0.4 * this.down[axis] - 0.3 * this.right[axis]);
    for (let pixel = 0; pixel < pixels.length; pixel++) {
      const spot = spots[pixel];
      if (spot < 0) continue;
      const lit = normals[3 * spot] * light[0] + normals[3 * spot + 1] * light[1] + normals[3 * spot + 2] * light[2];
      const shade = clamp(0.62 + 0.42 * lit, 0.3, 1) * clamp(0.92 + (0.7 * depths[pixel]) / scale / extent, 0.55, 1);
      const colour = palette[codes[spot]];
      pixels[pixel] = rgba(colour[0] * shade, colour[1] * shade, colour[2] * shade, 255);
    }
    this.layer.put();
  }
}

// The marked voxels that lie open to a side, with normals that point away from their marked neighbours.
function surfaceOf({ volume, strides }) {
  const { keys, codes, shape, spacing, unseen = -1 } = volume;
  const [plane, row] = strides;
  const solid = Uint8Array.from({ length: 256 }, (_, code) => code > 0 && code !== unseen);
  const open = [];
  for (let n = 0; n < keys.length; n++) {
    const key = keys[n];
    if (!solid[codes[key]]) continue;
    const inner = key >= plane && key + plane < codes.length && solid[codes[key - 1]] && solid[codes[key + 1]] &&
      solid[codes[key - row]] && solid[codes[key + row]] && solid[codes[key - plane]] && solid[codes[key + plane]];
    const column = key % row, line = key % plane;
    if (!inner || !column || column === row - 1 || line < row || line >= plane - row) open.push(key);
  }
  const steps = [1, 2].flatMap((reach) => [...Array(27).keys()].map((n) => [9, 3, 1].map((place) => reach * ((Math.floor(n / place) % 3) - 1))));
  const offsets = Int32Array.from(steps, (step) => dot(step, strides));
  const pushes = Float32Array.from(steps.flatMap((step) => step.map((part, axis) => -part / spacing[axis] / (Math.hypot(...step) || 1))));
  const weakest = 2 / Math.min(...spacing); // a thin line has hardly any normal, and is lit evenly
  const [points, normals] = [new Uint16Array(3 * open.length), new Float32Array(3 * open.length)];
  open.forEach((key, spot) => {
    let z = 0, y = 0, x = 0;
    for (let n = 0; n < offsets.length; n++) {
      const other = key + offsets[n];
      if (other >= 0 && other < codes.length && solid[codes[other]]) {
        z += pushes[3 * n];
        y += pushes[3 * n + 1];
        x += pushes[3 * n + 2];
      }
    }
    const length = Math.max(Math.sqrt(z * z + y * y + x * x), weakest);
    const at = 3 * spot;
    points[at] = key / plane, points[at + 1] = (key % plane) / row, points[at + 2] = key % shape[2];
    normals[at] = z / length, normals[at + 1] = y / length, normals[at + 2] = x / length;
  });
  return { points, normals, codes: Uint8Array.from(open, (key) => codes[key]) };
}
