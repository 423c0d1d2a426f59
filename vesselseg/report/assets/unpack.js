// From a case as packing.py wrote it to a volume for the viewer.

async function inflate(base64) {
  const bytes = Uint8Array.from(atob(base64), (character) => character.charCodeAt(0));
  return new Response(new Blob([bytes]).stream().pipeThrough(new DecompressionStream("deflate"))).arrayBuffer();
}

const emptyVoxels = ({ shape }) => new Uint8Array(shape[0] * shape[1] * shape[2]);

// The keys, codes and legend of the overlay with this name, or else of the mask.
async function unpackOverlay(packed, name) {
  const number = Math.max(packed.overlays.findIndex((overlay) => overlay.name === name), 0);
  const planes = new Uint8Array(await inflate(packed.marks));
  const count = planes.length / (4 + packed.overlays.length);
  const [keys, codes] = [new Uint32Array(count), emptyVoxels(packed)];
  for (let mark = 0, key = 0; mark < count; mark++) {
    for (let byte = 0; byte < 4; byte++) key += planes[byte * count + mark] << (8 * byte);
    keys[mark] = key;
    codes[key] = planes[(4 + number) * count + mark];
  }
  return { keys, codes, legend: packed.overlays[number].legend };
}

async function unpackScan(packed) {
  if (!packed.strips.length) return undefined;
  const voxels = emptyVoxels(packed);
  let filled = 0;
  for (const src of packed.strips) {
    const strip = Object.assign(new Image(), { src });
    await strip.decode();
    const context = new OffscreenCanvas(strip.width, strip.height).getContext("2d", { willReadFrequently: true });
    context.drawImage(strip, 0, 0);
    const { data } = context.getImageData(0, 0, strip.width, strip.height);
    for (let red = 0; red < data.length; red += 4) voxels[filled++] = data[red];
  }
  return voxels;
}
