// One vessel, straightened along its centreline, above a plot of its diameter. vessels.py packs the vessels.

const [VESSEL_COLOUR, NARROWEST_COLOUR] = ["#3ddc84", "#ff7ad9"]; // unlike those of the errors
const [PLOT_LEFT, PLOT_RIGHT, STRIP_HEIGHT, PLOT_BOTTOM] = [46, 16, 84, 22]; // pixels

const cross = (a, b) => AXES.map((n) => a[(n + 1) % 3] * b[(n + 2) % 3] - a[(n + 2) % 3] * b[(n + 1) % 3]);
const normalised = (vector) => vector.map((part) => part / (Math.hypot(...vector) || 1));

class Straightened {
  vessels = [];

  constructor(viewer) {
    this.viewer = viewer;
    this.canvas = byId("straightened");
    byId("vessel").addEventListener("change", ({ target }) => this.choose(this.vessels[target.value], true));
    byId("turn").addEventListener("input", () => this.draw());
    viewer.addEventListener("pick", ({ detail }) => this.chooseAt(detail));
    this.canvas.addEventListener("click", ({ offsetX }) => this.vessel && this.goTo((offsetX - PLOT_LEFT) / this.scale));
    new ResizeObserver(() => this.draw()).observe(this.canvas);
  }

  // Each vessel gets `points` in the voxels of a packed volume, and `distances` and `diameters` in mm.
  static async unpack({ list, unit, points }, { affine }) {
    if (!list.length) return [];
    const steps = new Int32Array(await inflate(points));
    const count = steps.length / 5;
    for (let n = 1; n < steps.length; n++) if (n % count) steps[n] += steps[n - 1];
    const columns = AXES.map((axis) => affine.slice(0, 3).map((row) => row[axis]));
    const normals = AXES.map((axis) => cross(columns[(axis + 1) % 3], columns[(axis + 2) % 3]));
    const toVoxel = (place) => AXES.map((axis) => dot(normals[axis], place.map((part, n) => part - affine[n][3])) / dot(normals[axis], columns[axis]));
    let first = 0;
    return list.map((vessel) => {
      const column = (number) => Array.from(steps.subarray(number * count + first, number * count + first + vessel.count), (value) => value * unit);
      const [x, y, z, distances, diameters] = [0, 1, 2, 3, 4].map(column);
      first += vessel.count;
      return { ...vessel, distances, diameters, points: x.map((_, n) => toVoxel([x[n], y[n], z[n]])) };
    });
  }

  show(vessels, leftOut) {
    this.vessels = vessels;
    const options = vessels.map(({ name, segment, distances, stenosis, ungraded }, number) => {
      const parts = [`${name || "Segment"} ${name ? `(${segment})` : segment}`, `${this.length(distances.at(-1))} long`];
      return new Option([...parts, ...(stenosis ? [`${stenosis}% narrowed`] : ungraded ? ["narrowed, not graded"] : [])].join(" · "), number);
    });
    if (leftOut) options.push(Object.assign(new Option(`${leftOut} more are left out, to keep the file small`), { disabled: true }));
    byId("vessel").replaceChildren(...options);
    byId("vessel-view").hidden = !vessels.length;
    this.choose(vessels[0]);
  }

  length(mm) {
    return this.viewer.volume.sided ? `${Number(mm.toPrecision(3))} mm` : `${Number((1000 * mm).toPrecision(3))} µm`;
  }

  choose(vessel, isFollowed) {
    this.vessel = vessel;
    if (!vessel) return;
    const [distance, diameter, healthy] = vessel.narrowest;
    byId("vessel").value = this.vessels.indexOf(vessel);
    byId("narrowest").textContent = `Narrowest ${this.length(distance)} along: ${this.length(diameter)} wide` +
      (vessel.stenosis ? `, ${vessel.stenosis}% less than the ${this.length(healthy)} beside it.` :
        vessel.ungraded ? ", with a narrowing that could not be graded." : ", with no stenosis measured.");
    const ball = this.at(distance, vessel.points);
    this.viewer.mark("vessel", [{ line: vessel.points, colour: VESSEL_COLOUR }, { ball, radius: 1.2 * (healthy ?? diameter), colour: NARROWEST_COLOUR }]);
    if (isFollowed) this.viewer.focus(ball, Math.max(90, (1.5 * vessel.distances.at(-1)) / Math.min(...this.viewer.volume.spacing)));
    this.draw();
  }

  // The vessel that holds a point, if it is among those that were packed.
  chooseAt(point) {
    const { spacing, codes } = this.viewer.volume;
    let [nearest, least] = [undefined, 2 * Math.max(...spacing)];
    for (const vessel of codes[this.viewer.keyOf(point)] ? this.vessels : []) {
      vessel.points.forEach((other, n) => {
        const gap = Math.hypot(...AXES.map((axis) => (other[axis] - point[axis]) * spacing[axis])) - vessel.diameters[n] / 2;
        if (gap < least) [nearest, least] = [vessel, gap];
      });
    }
    if (nearest) this.choose(nearest);
  }

  goTo(distance) {
    this.viewer.moveTo(this.at(distance, this.vessel.points));
  }

  // Interpolate between vectors that are given for each point of the vessel.
  at(distance, vectors) {
    const { distances } = this.vessel;
    const next = distances.findIndex((other, n) => n && (other >= distance || n === distances.length - 1));
    const share = clamp((distance - distances[next - 1]) / (distances[next] - distances[next - 1]) || 0, 0, 1);
    return AXES.map((axis) => vectors[next - 1][axis] * (1 - share) + vectors[next][axis] * share);
  }

  // For each point, the step in voxels of 1 mm across the vessel. It does not twist along the way.
  sideways() {
    const { points } = this.vessel;
    const { spacing } = this.viewer.volume;
    const angle = (byId("turn").valueAsNumber * Math.PI) / 180;
    let side = [0.99, 0.1, 0.13];
    return points.map((_, n) => {
      const [before, after] = [points[Math.max(n - 2, 0)], points[Math.min(n + 2, points.length - 1)]];
      const tangent = normalised(AXES.map((axis) => (after[axis] - before[axis]) * spacing[axis]));
      const other = normalised(cross(tangent, side));
      side = cross(other, tangent);
      return AXES.map((axis) => (Math.cos(angle) * side[axis] + Math.sin(angle) * other[axis]) / spacing[axis]);
    });
  }

  // The scan between its voxels, or the mask where the file holds no scan.
  colourAt(point) {
    const { viewer } = this;
    const { scan, codes } = viewer.volume;
    const colour = [0, 0, 0];
    for (let corner = 0; corner < 8; corner++) {
      const voxel = point.map((index, axis) => Math.floor(index) + ((corner >> axis) & 1));
      if (!viewer.holds(voxel)) continue;
      const share = voxel.reduce((product, index, axis) => product * (1 - Math.abs(index - point[axis])), 1);
      const key = viewer.keyOf(voxel);
      for (const part of AXES) colour[part] += share * (scan ? scan[key] : viewer.palette[codes[key]][part]);
    }
    return rgba(...colour, 255);
  }

  // At its true aspect, unless the vessel would then be too thin to judge or too wide to fit.
  strip(width, widest) {
    const half = clamp(STRIP_HEIGHT / 2 / this.scale, 1.2 * widest, 2.5 * widest);
    const strip = bitmap(Math.ceil(width / 2), STRIP_HEIGHT / 2);
    const { width: columns, height: rows } = strip.canvas;
    const sides = this.sideways();
    for (let column = 0; column < columns; column++) {
      const distance = ((column + 0.5) / columns) * this.vessel.distances.at(-1);
      const [centre, side] = [this.at(distance, this.vessel.points), this.at(distance, sides)];
      for (let row = 0; row < rows; row++) {
        const offset = half * (1 - (2 * row + 1) / rows);
        strip.pixels[row * columns + column] = this.colourAt(AXES.map((axis) => centre[axis] + offset * side[axis]));
      }
    }
    strip.put();
    return strip.canvas;
  }

  draw() {
    const { canvas, vessel } = this;
    if (!vessel || !canvas.clientWidth) return;
    [canvas.width, canvas.height] = [canvas.clientWidth, canvas.clientHeight].map((side) => side * devicePixelRatio);
    const context = canvas.getContext("2d");
    context.scale(devicePixelRatio, devicePixelRatio);
    const { distances, diameters, narrowest } = vessel;
    const [width, bottom] = [canvas.clientWidth - PLOT_LEFT - PLOT_RIGHT, canvas.clientHeight - PLOT_BOTTOM];
    const widest = Math.max(...diameters);
    this.scale = width / distances.at(-1);
    const x = (distance) => PLOT_LEFT + distance * this.scale;
    const y = (diameter) => bottom - (diameter / widest) * (bottom - STRIP_HEIGHT - 26);
    context.drawImage(this.strip(width, widest), PLOT_LEFT, 0, width, STRIP_HEIGHT);

    const [unit, perMm] = this.viewer.volume.sided ? ["mm", 1] : ["µm", 1000];
    const number = (mm) => Number((mm * perMm).toPrecision(3));
    Object.assign(context, { font: "11px system-ui", fillStyle: "#97a3b4", textBaseline: "middle" });
    context.fillText(`Diameter of the mask (${unit})`, PLOT_LEFT, STRIP_HEIGHT + 13);
    context.textAlign = "right";
    for (const tick of ticksTo(widest, 3)) {
      context.fillText(number(tick), PLOT_LEFT - 8, y(tick));
      strokeLines(context, "#283241", 1, [[x(0), y(tick)], [x(0) + width, y(tick)]]);
    }
    context.textAlign = "center";
    for (const tick of ticksTo(distances.at(-1), width / 80)) context.fillText(tick ? number(tick) : `0 ${unit}`, x(tick), bottom + 12);
    strokeLines(context, VESSEL_COLOUR, 2, distances.map((distance, n) => [x(distance), y(diameters[n])]));
    const [at, gap] = [x(narrowest[0]), 0.2 * STRIP_HEIGHT];
    strokeLines(context, NARROWEST_COLOUR, 2, [[at, 0], [at, gap]], [[at, STRIP_HEIGHT - gap], [at, y(narrowest[1])]]);
    context.fillStyle = NARROWEST_COLOUR;
    context.beginPath();
    context.arc(at, y(narrowest[1]), 4, 0, 2 * Math.PI);
    context.fill();
  }
}

// Round values from 0 to `last`, no more than about `count` of them.
function ticksTo(last, count) {
  const decade = 10 ** Math.floor(Math.log10(last / count));
  const step = decade * [1, 2, 5, 10].find((factor) => factor * decade >= last / count);
  return Array.from({ length: Math.floor(last / step) + 1 }, (_, n) => n * step);
}
